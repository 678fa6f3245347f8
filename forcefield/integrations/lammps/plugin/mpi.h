// LAMMPS's headers name these types. The plugin calls MPI only through LAMMPS, so one build serves any MPI.
#pragma once

typedef int MPI_Comm;
typedef int MPI_Datatype;
typedef int MPI_Op;
typedef int MPI_Request;
