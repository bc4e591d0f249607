// One rank of a job that starts from an MPI_Comm. With an argument, rank 1 stays away.

#include <nccl_cpp/mpi.hpp>

#include "launch/solo.hpp"

int main(int argc, char** argv) try {
  MPI_Init(&argc, &argv);
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  if (argc > 1 && rank == 1) pause();
  report(nc::from_mpi<Tested>(MPI_COMM_WORLD));

  MPI_Comm reversed = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, &reversed);
  const Comm comm = nc::from_mpi<Tested>(reversed, 0);
  MPI_Finalize();
  check_sum(comm, Stream(comm));
  std::printf("%d reversed is %d on device %d\n", rank, comm.rank(), comm.device());
} catch (const std::exception& error) {
  std::puts(error.what());
  return 1;
}
