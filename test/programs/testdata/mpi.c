/* Sends round a ring, reduces, and puts into a window, checking each result. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { COUNT = 1 << 18 };

static void check(int holds, const char *what)
{
	if (holds)
		return;
	fprintf(stderr, "%s gave wrong data\n", what);
	MPI_Abort(MPI_COMM_WORLD, 1);
}

int main(int argc, char **argv)
{
	static int sent[COUNT], received[COUNT];
	int rank, size;
	MPI_Win window;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &size);
	int next = (rank + 1) % size, previous = (rank + size - 1) % size;
	for (int i = 0; i < COUNT; i++)
		sent[i] = rank + i;

	for (int count = 1; count <= COUNT; count *= 8) {
		MPI_Sendrecv(sent, count, MPI_INT, next, 0, received, count, MPI_INT, previous, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
		check(received[count - 1] == previous + count - 1, "MPI_Sendrecv");
	}

	MPI_Allreduce(sent, received, COUNT, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
	for (int i = 0; i < COUNT; i++)
		check(received[i] == size - 1 + i, "MPI_Allreduce");

	MPI_Win_create(received, sizeof received, sizeof *received, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
	MPI_Win_fence(0, window);
	MPI_Put(sent, COUNT, MPI_INT, next, 0, COUNT, MPI_INT, window);
	MPI_Win_fence(0, window);
	for (int i = 0; i < COUNT; i++)
		check(received[i] == previous + i, "MPI_Put");
	MPI_Win_free(&window);

	printf("rank %d of %d is right\n", rank, size);
	return MPI_Finalize();
}
