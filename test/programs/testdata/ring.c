/* MPI ranks pass a message round a ring until the file "stop" exists. Rank 0 counts the rounds. */
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	static int message[16384];
	int rank, size;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &size);
	for (int stop = 0, round = 1; !stop; round++) {
		MPI_Sendrecv_replace(message, sizeof message, MPI_BYTE, (rank + 1) % size, 0, (rank + size - 1) % size, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
		stop = !access("stop", F_OK);
		MPI_Bcast(&stop, 1, MPI_INT, 0, MPI_COMM_WORLD);
		if (!rank)
			dprintf(STDOUT_FILENO, "round %d\n", round);
		usleep(2000);
	}
	if (!rank)
		puts("finished");
	return MPI_Finalize();
}
