"""Making machine code for the CPU at run time: writing LLVM IR, compiling it and caching it."""
