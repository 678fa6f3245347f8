"""The reference cases, each confirmed by Paddle, torch or both."""

import json

import pytest
import torch

import ops

TOLERANCES = {torch.float64: 1e-9, torch.float32: 1e-5, torch.float16: 1e-3}


def decode(value):
    if isinstance(value, dict):
        data = [float(each) if isinstance(each, str) else each for each in value["data"]]
        return torch.tensor(data, dtype=getattr(torch, value["dtype"])).reshape(value["shape"])
    return [decode(each) for each in value] if isinstance(value, list) else value


@pytest.mark.parametrize("name", [name for name in ops.__all__ if not name.endswith("_")])
def test_the_reference_cases(shared, name):
    cases = [json.loads(line) for line in (shared / "ops-cases.jsonl").read_text().splitlines()]
    assert len(cases) == 250 and {case["op"] for case in cases} <= set(ops.__all__)
    for case in (case for case in cases if case["op"] == name):
        arguments = decode(case["args"])
        if case.get("raises"):
            with pytest.raises((IndexError, TypeError, ValueError, torch.linalg.LinAlgError)):
                getattr(ops, name)(*arguments, **case["kwargs"])
        else:
            tolerance = TOLERANCES.get(arguments[name == "scatter_nd"].dtype, 0)
            found = getattr(ops, name)(*arguments, **case["kwargs"])
            torch.testing.assert_close(
                found, decode(case["out"]), rtol=tolerance, atol=tolerance, equal_nan=True
            )
