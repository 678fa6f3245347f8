"""What each program prints for some frames, cut down to the lines around those that matter.

A writer returns text. The steps whose numbers are in `bad` do not converge.
"""

import dataclasses
import re

import numpy as np
from ase.units import Bohr, GPa, Hartree, Rydberg, kcal, mol

from tests.data.writers import SYMBOLS, waters

RULE = " " + "-" * 60
TURN = np.array([[0, 0.6, 0.8], [0, -0.8, 0.6], [1, 0, 0]])  # from Gaussian's input to its standard axes
DIPOLE = np.array([0.1, -0.2, 0.3])  # e Å, in the input axes


def crystals(stress=True):
    """With the atoms sorted by element, as VASP needs them."""
    order = [0, 3, 1, 2, 4, 5]
    return [
        dataclasses.replace(
            each,
            **{name: getattr(each, name)[order] for name in ("numbers", "positions", "forces")},
            stress=each.stress if stress else None,
        )
        for each in waters()
    ]


def molecules():
    return [
        dataclasses.replace(each, cell=np.zeros((3, 3)), pbc=np.zeros(3, bool)) for each in crystals(False)
    ]


def row(*values):
    return " ".join(f"{each:19.14f}" for each in np.concatenate(values, axis=None))


def table(layout, vectors, frame=None):
    """`layout` may hold {i}, counted from 1, the symbol {s}, the atomic number {z} and the numbers {v}."""
    numbers = [1] * len(vectors) if frame is None else frame.numbers
    rows = enumerate(zip(numbers, vectors, strict=True), start=1)
    return "\n".join(layout.format(i=i, s=SYMBOLS[z], z=z, v=row(v)) for i, (z, v) in rows)


def kbar(frame):
    return -frame.stress[[0, 1, 2, 0, 1, 2], [0, 1, 2, 1, 2, 0]] / GPa * 10


def fractions(frame):
    return frame.positions @ np.linalg.inv(frame.cell)


def outcar(frames, bad=(), electrons=16, moment=-1, changes=(1.0, 1e-2, 1e-7)):
    text = f""" vasp.5.4.4.18Apr17 (build Jan 05 2020) complex
 POTCAR:    PAW_PBE O_s 07Sep2000
 POTCAR:    PAW_PBE H1.25 07Sep2000
 POTCAR:    PAW_PBE O_s 07Sep2000
   POMASS =   16.000; ZVAL   =    6.000    mass and valenz
 POTCAR:    PAW_PBE H1.25 07Sep2000
   POMASS =    1.000; ZVAL   =    1.000    mass and valenz
   ions per type =               2   4
   ISPIN  =      2    spin polarized calculation?
   NELM   =      3;   NELMIN=  2; NELMDL= -5     # of ELM steps
   EDIFF  = 0.1E-05   stopping-criterion for ELM
   NELECT =      {electrons:.4f}    total number of electrons
   NUPDOWN=      {moment:.4f}    fix difference up-down
"""
    for step, frame in enumerate(frames):
        for count, change in enumerate((1.0, 0.1, 0.01) if step in bad else changes, start=1):
            text += f"""{RULE} Iteration {step + 1:6}({count:4})  {RULE}
 total energy-change (2. order) :{-change:.7E}  ({-change:.7E})
  free energy    TOTEN  =       -1.00000000 eV
  energy without entropy =      -1.00000000  energy(sigma->0) =       -1.00000000
"""
        text += f"""{RULE} aborting loop because EDIFF is reached {RULE}
  in kB {row(kbar(frame))}
      direct lattice vectors                 reciprocal lattice vectors
{table("{v}  0.1 0.1 0.1", frame.cell)}
 POSITION                                       TOTAL-FORCE (eV/Angst)
{RULE}
{table("{v}", np.hstack([frame.positions, frame.forces]))}
{RULE}
  FREE ENERGIE OF THE ION-ELECTRON SYSTEM (eV)
{RULE}
  free  energy   TOTEN  = {row(frame.energy)} eV

  energy  without entropy= -1.0  energy(sigma->0) = {row(frame.energy + 0.02)}
"""
    return text + " General timing and accounting informations for this job:\n"


def vasprun(frames, bad=(), electrons=16, moment=-1):
    def array(name, vectors):
        return f'<varray name="{name}">\n{table("<v>{v}</v>", vectors)}\n</varray>'

    def structure(frame, name=""):
        crystal = f"<crystal>{array('basis', frame.cell)}</crystal>"
        return f"<structure{name}>{crystal}{array('positions', fractions(frame))}</structure>"

    def energy(value):
        return f'<energy><i name="e_fr_energy">{row(value)}</i><i name="e_0_energy">{row(value)}</i></energy>'

    text = f"""<?xml version="1.0"?>
<modeling>
<kpoints>{array("kpointlist", np.zeros((1, 3)))}<varray name="weights"><v>1</v></varray></kpoints>
<parameters><i type="int" name="NELM">2</i><i name="EDIFF">0.000001</i><i name="NELECT">{electrons}</i>
<i type="int" name="ISPIN">2</i><i name="NUPDOWN">{moment}</i><i type="int" name="NELM">1</i></parameters>
<atominfo><array name="atoms">
<set>{table("<rc><c>{s}</c></rc>", frames[0].positions, frames[0])}</set></array>
<array name="atomtypes"><set><rc><c>2</c><c>O</c><c>16</c><c>6</c></rc>
<rc><c>4</c><c>H</c><c>1</c><c>1</c></rc>
</set></array></atominfo>
{structure(frames[0], ' name="initialpos"')}
"""
    for step, frame in enumerate(frames):
        text += f"""<calculation><scstep>{energy(frame.energy + (0.1 if step in bad else 1e-7))}</scstep>
<scstep>{energy(frame.energy)}</scstep>{structure(frame)}{array("forces", frame.forces)}
{array("stress", -frame.stress / GPa * 10)}{energy(frame.energy)}</calculation>
"""
    return text + "</modeling>\n"


def ml_ab(frames):
    def part(title, body):
        return f"{'=' * 50}\n     {title}\n{'-' * 50}\n{body}\n"

    text = " 1.0 Version\n" + part("The number of configurations", len(frames))
    for frame in frames:
        text += part("System name", "Total energy (eV)") + part("Atom types and atom numbers", " O 2\n H 4")
        text += part("Primitive lattice vectors (ang.)", table("{v}", frame.cell))
        text += part("Atomic positions (ang.)", table("{v}", frame.positions))
        text += part("Total energy (eV)", row(frame.energy))
        text += part("Forces (eV ang.^-1)", table("{v}", frame.forces))
        diagonal, shear = map(row, kbar(frame).reshape(2, 3))
        text += part("Stress (kbar)", f" XX YY ZZ\n{RULE}\n{diagonal}\n{RULE}\n XY YZ ZX\n{RULE}\n{shear}")
    return text


def gaussian(frames, bad=(), charge=0, spin=1, orientations=("Input", "Standard"), after_scf=""):
    text = f""" Entering Gaussian System, Link 0=g16
 Symbolic Z-matrix:
 Charge = {charge:2} Multiplicity = {spin}
{table(" {s} {v}", frames[0].positions, frames[0])}

"""
    for step, frame in enumerate(frames):
        shift = np.array([1.0, 2.0, 3.0])
        for name in orientations:
            positions = frame.positions @ TURN + shift if name == "Standard" else frame.positions
            text += f"""        {name} orientation:
{RULE}
 Center     Atomic      Atomic             Coordinates (Angstroms)
{RULE}
{table("  {i}  {z}  0  {v}", positions, frame)}
{RULE}
"""
        x, y, z = (DIPOLE @ TURN + charge * shift) / 0.20819433
        text += " >>>>>>>>>> Convergence criterion not met.\n" * (step in bad)
        text += f""" SCF Done:  E(RB3LYP) = {row(frame.energy / Hartree)}     A.U. after   11 cycles
{after_scf}
 Mulliken charges:
               1
{table("  {i}  {s}  {v}", np.full(6, charge / 6), frame)}
 Mulliken charges with hydrogens summed into heavy atoms:
               1
     1  O    0.000000
 Dipole moment (field-independent basis, Debye):
    X= {x:.6f}    Y= {y:.6f}    Z= {z:.6f}  Tot= 1.0
 ***** Axes restored to original set *****
 Center     Atomic                   Forces (Hartrees/Bohr)
 Number     Number              X              Y              Z
{RULE}
{table("  {i}  {z}  {v}", frame.forces * Bohr / Hartree, frame)}
{RULE}
"""
    return text + " Normal termination of Gaussian 16\n"


def orca(frames, bad=(), charge=0, spin=1):
    text = f"     * O   R   C   A *\n|  1> * xyz {charge} {spin}\n"
    for step, frame in enumerate(frames):
        text += f"""CARTESIAN COORDINATES (ANGSTROEM)
{RULE}
{table("  {s} {v}", frame.positions, frame)}

 Total Charge           Charge          ....    {charge}
 Multiplicity           Mult            ....    {spin}
       *    SCF {"NOT " * (step in bad)}CONVERGED AFTER  12 CYCLES     *
FINAL SINGLE POINT ENERGY {row(frame.energy / Hartree)}
CARTESIAN GRADIENT
{RULE}

{table("   {i}   {s}   : {v}", -frame.forces * Bohr / Hartree, frame)}

"""
    return text + "     ****ORCA TERMINATED NORMALLY****\n"


def espresso(frames, bad=(), electrons="16.00"):
    """A variable-cell run with a hybrid functional, in which scf_must_converge is off."""
    first, alat = frames[0], 10 * Bohr
    text = f"""     Program PWSCF v.7.2 starts on  5Jan2020
ATOMIC_POSITIONS: units set to alat
     number of atoms/cell      =            6
     number of electrons       =        {electrons}
     scf convergence threshold =      1.0E-08
     celldm(1)=  10.000000  celldm(2)=   0.000000
     crystal axes: (cart. coord. in units of alat)
{table("     a({i}) = ( {v} )", first.cell / alat)}

     atomic species   valence    mass     pseudopotential
        O1             6.00    16.00000     O ( 1.00)
        H1             1.00     1.00000     H ( 1.00)

     site n.     atom                  positions (alat units)
{table("   {i}   {s}1  tau(   {i}) = ( {v} )", first.positions / alat, first)}
"""
    for step, frame in enumerate(frames):
        if step:
            text += f"CELL_PARAMETERS (alat= 10.00000000)\n{table('{v}', frame.cell / alat)}\n\n"
            text += f"ATOMIC_POSITIONS (crystal)\n{table('{s}1 {v}', fractions(frame), frame)}\n\n"
        text += f"""!    total energy              =  -1.00000000 Ry
     estimated scf accuracy    <  0.00100000 Ry
!!   total energy              = {row(frame.energy / Rydberg)} Ry
     estimated scf accuracy    <  {"0.00100000" if step in bad else "4.1E-09"} Ry
     convergence has been achieved in   4 iterations
     Forces acting on atoms (cartesian axes, Ry/au):

{table("     atom    {i} type  1   force = {v}", frame.forces * Bohr / Rydberg)}
     The non-local contrib.  to forces
     atom    1 type  1   force =  0.1 0.1 0.1
          total   stress  (Ry/bohr**3)                   (kbar)     P=    0.49
{table("{v}  1.00 ********** 1.00", -frame.stress * Bohr**3 / Rydberg)}
"""
    return text + "   JOB DONE.\n"


def castep_geometry(frame):
    return f"""        Real Lattice(A)                      Reciprocal Lattice(1/A)
{table("{v}  0.1 0.1 0.1", frame.cell)}
     x  Element    Atom        Fractional coordinates of atoms  x
     x            Number           u          v          w      x
     x----------------------------------------------------------x
{table("     x  {s}  {i} {v}  x", fractions(frame), frame)}
     xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx
"""


def castep_forces(frame):
    return f""" ************** Symmetrised Forces **************
 *           Cartesian components (eV/A)        *
{table(" * {s}  {i} {v}  *", frame.forces, frame)}
 *                                              *
 *********** Symmetrised Stress Tensor ***********
 *          Cartesian components (GPa)           *
 *             x             y             z     *
{table(" *  x {v}  *", frame.stress / GPa)}
"""


def castep(frames, bad=(), charge=0, spin=0, method="metallic"):
    text = f""" | Welcome to Academic Release CASTEP version 23.1 |
 net charge of system                           :  {charge:.3f}
 net spin   of system                           :  {spin:.3f}
 Method: Treating system as {method}
"""
    for step, frame in enumerate(frames):
        text += castep_geometry(frame)
        text += "*Warning* max. SCF cycles performed but system has not reached the groundstate.\n" * (
            step in bad
        )
        text += f"""Final energy, E             =  -1.0     eV
Final free energy (E-TS)    =  -2.0     eV
Dispersion corrected final energy*, Ecor          = -3.0     eV
Dispersion corrected final free energy* (Ecor-TS) = {row(frame.energy)}     eV
NB dispersion corrected est. 0K energy* (Ecor-0.5TS) = -4.0     eV
{castep_forces(frame)}"""
    return text + "Total time          =      7.32 s\n"


def cp2k(frames, bad=(), charge=0, spin=1, periodicity="XYZ", is_new=True):
    first = frames[0]
    vectors = zip("abc", first.cell, strict=True)
    text = " CP2K| version string:       CP2K version 2025.2\n GLOBAL| Project name      water\n"
    text += "".join(f" CELL| Vector {name} [angstrom]: {row(v)} |{name}| = 1.0\n" for name, v in vectors)
    text += f""" CELL| Periodicity          {periodicity}
 DFT| Multiplicity         {spin}
 DFT| Charge               {charge}
 MODULE QUICKSTEP: ATOMIC COORDINATES IN ANGSTROM

   Atom Kind Element         X             Y             Z       Z(eff)     Mass
{table("  {i}  1  {s}  {z} {v}  1.0  1.0", first.positions, first)}

"""
    for step, frame in enumerate(frames):
        forces, pressure = frame.forces * Bohr / Hartree, -frame.stress / GPa
        failure = " *** WARNING in qs_scf.F:598 :: SCF run NOT converged ***\n"
        text += failure if step in bad else "  *** SCF run converged in     6 steps ***\n"
        text += f" ENERGY| Total FORCE_EVAL ( QS ) energy [a.u.]: {row(frame.energy / Hartree)}\n"
        if is_new:
            text += " FORCES| Atomic forces [hartree/bohr]\n"
            text += f"{table(' FORCES| {i} {v} 1.0', forces)}\n FORCES| Sum\n"
            text += f" STRESS| Analytical stress tensor [bar]\n{table(' STRESS| x {v}', pressure * 1e4)}\n"
        else:
            text += " ATOMIC FORCES in [a.u.]\n\n"
            text += f"{table(' {i} 1 {s} {v}', forces, frame)}\n SUM OF ATOMIC FORCES\n"
            text += f" STRESS TENSOR [GPa]\n\n     X     Y     Z\n{table('  X {v}', pressure)}\n"
    return text + "  **** **** ******  **  PROGRAM ENDED AT   2020-01-05\n"


def cp2k_at_low_print_level(frames):
    """Of a cation with three unpaired electrons."""
    text = re.sub(r"(?s) CELL\|.*?(?=  \*\*\* SCF)", "", cp2k(frames, is_new=False), count=1)
    spins = " Spin 1\n\n Number of electrons:   9\n\n Spin 2\n\n Number of electrons:   6\n"
    text = text.replace("  *** SCF", f"{spins}  *** SCF")
    return text.replace(" ENERGY|", "  Total charge density on r-space grids:   0.9999999994\n ENERGY|")


def cp2k_restart(frame, periodicity=""):
    vectors = "".join(f"   {name} {row(each)}\n" for name, each in zip("ABC", frame.cell, strict=True))
    return f" &SUBSYS\n  &CELL\n{vectors}   {periodicity}\n  &END CELL\n &END SUBSYS\n"


def cp2k_trajectory(frames, steps=(0, 5, 10)):
    """By file name."""
    files = dict.fromkeys(["water-pos-1.xyz", "water-frc-1.xyz"], "") | {
        "water-1.cell": "#  Step  Time [fs]\n"
    }
    for step, frame in zip(steps, frames, strict=True):
        title = f"   6\n i = {step:8}, time = {step / 2:12.3f}, E = {row(frame.energy / Hartree)}\n"
        files["water-pos-1.xyz"] += f"{title}{table(' {s} {v}', frame.positions, frame)}\n"
        files["water-frc-1.xyz"] += f"{title}{table(' {s} {v}', frame.forces * Bohr / Hartree, frame)}\n"
        files["water-1.cell"] += f"{step:8} {step / 2:12.3f} {row(frame.cell)} 200.0\n"
    return files


def ipi(frames):
    title = "6\n# CELL{{H}}: {}  Step: 0  Bead: 0 positions{{angstrom}}  cell{{atomic_unit}}\n"
    return "".join(
        f"{title.format(row(each.cell.T / Bohr))}{table(' {s} {v}', each.positions, each)}\n"
        for each in frames
    )


def lammps(frames, style="real", length=1.0, energy=kcal / mol):
    text = f"ITEM: UNITS\n{style}\n"
    for step, frame in enumerate(frames):
        columns = np.hstack([frame.positions / length, frame.forces * length / energy])
        text += f"""ITEM: TIMESTEP
{step}
ITEM: NUMBER OF ATOMS
6
ITEM: BOX BOUNDS abc origin pp pp pp
{table("{v} 0", frame.cell / length)}
ITEM: ATOMS id element x y z fx fy fz
{table("{i} {s} {v}", columns, frame)}
"""
    return text


def without(frames, *labels):
    return [dataclasses.replace(each, **dict.fromkeys(labels)) for each in frames]


# By file name: the writer, and the frames that it takes and that must come back.
PROGRAMS = {
    "OUTCAR": (outcar, crystals()),
    "run.xml": (vasprun, crystals()),
    "ML_ABN": (ml_ab, crystals()),
    "gaussian.out": (gaussian, molecules()),
    "orca.log": (orca, molecules()),
    "pw.log": (espresso, crystals()),
    "a.castep": (castep, crystals()),
    "cp2k.out": (cp2k, crystals()[:1]),
    "a.pos_0.xyz": (ipi, without(crystals(), "energy", "forces", "stress")),
    "a.dump": (lammps, without(crystals(), "energy", "stress")),
}
