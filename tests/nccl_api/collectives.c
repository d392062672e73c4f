/* What the calls compute, with a process for each rank. */
#include <dlfcn.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "program.h"

typedef struct {
  ncclDataType_t type;
  int bytes;
  int is_signed;
  int exponent_bits; /* 0 for an integer. */
} Format;

static const Format formats[] = {
    {ncclInt8, 1, 1, 0},     {ncclUint8, 1, 0, 0},    {ncclInt32, 4, 1, 0},      {ncclUint32, 4, 0, 0},
    {ncclInt64, 8, 1, 0},    {ncclUint64, 8, 0, 0},   {ncclFloat16, 2, 1, 5},    {ncclFloat32, 4, 1, 8},
    {ncclFloat64, 8, 1, 11}, {ncclBfloat16, 2, 1, 8}, {ncclFloat8e4m3, 1, 1, 4}, {ncclFloat8e5m2, 1, 1, 5},
};

/* For values from -7 to 7 but 0, which every format holds exactly, or wraps. The host is little-endian. */
static void encode(const Format* format, const int* values, int count, void* out) {
  for (int i = 0; i < count; ++i) {
    uint64_t bits = (uint64_t)(int64_t)values[i];
    if (format->exponent_bits != 0) {
      const int magnitude = abs(values[i]), exponent = (magnitude >= 2) + (magnitude >= 4);
      const int fraction_bits = 8 * format->bytes - 1 - format->exponent_bits;
      bits = (uint64_t)(values[i] < 0) << format->exponent_bits;
      bits = (bits + (1U << (format->exponent_bits - 1)) - 1 + exponent) << fraction_bits;
      bits += (uint64_t)(magnitude - (1 << exponent)) << (fraction_bits - exponent);
    }
    memcpy((char*)out + i * format->bytes, &bits, format->bytes);
  }
}

void every_type_and_operator_reduces(int rank) {
  enum { COUNT = 3 };
  static const int inputs[RANKS][COUNT] = {{1, 1, -1}, {2, 1, 1}, {3, 4, 3}};
  static const struct {
    ncclRedOp_t op;
    int results[2][COUNT]; /* Unsigned, where -1 is the greatest value, and signed. */
  } cases[] = {
      {ncclSum, {{6, 6, 3}, {6, 6, 3}}},  {ncclProd, {{6, 4, -3}, {6, 4, -3}}}, {ncclMax, {{3, 4, -1}, {3, 4, 3}}},
      {ncclMin, {{1, 1, 1}, {1, 1, -1}}}, {ncclAvg, {{2, 2, 1}, {2, 2, 1}}},
  };
  ncclComm_t comm = join(rank);
  for (const Format* format = formats; format != formats + sizeof formats / sizeof *formats; ++format) {
    for (size_t i = 0; i < sizeof cases / sizeof *cases; ++i) {
      uint64_t in[COUNT] = {0}, out[COUNT] = {0}, expected[COUNT] = {0};
      encode(format, inputs[rank], COUNT, in);
      encode(format, cases[i].results[format->is_signed], COUNT, expected);
      OK(ncclAllReduce(in, out, COUNT, format->type, cases[i].op, comm, NULL));
      EXPECT(memcmp(out, expected, sizeof out) == 0);
    }
  }
  OK(ncclCommDestroy(comm));
}

enum { BLOCK = 1001, ALL = RANKS * BLOCK };

static int element(int rank, int index) { return (rank + 1) * 1000000 + index; }
static int total(int index) { return element(0, index) + element(1, index) + element(2, index); }

void every_collective_moves_its_blocks(int rank) {
  static int in[ALL], out[ALL];
  for (int i = 0; i < ALL; ++i) in[i] = element(rank, i);
  ncclComm_t comm = join(rank);
  expect_place(comm, rank, RANKS);

  OK(ncclBroadcast(rank == 1 ? in : NULL, out, BLOCK, ncclInt, 1, comm, NULL));
  for (int i = 0; i < BLOCK; ++i) EXPECT(out[i] == element(1, i));
  memcpy(out, in, sizeof in);
  OK(ncclBcast(out, BLOCK, ncclInt, 2, comm, NULL));
  for (int i = 0; i < BLOCK; ++i) EXPECT(out[i] == element(2, i));
  OK(ncclReduce(in, rank == 2 ? out : NULL, BLOCK, ncclInt, ncclSum, 2, comm, NULL));
  for (int i = 0; i < BLOCK && rank == 2; ++i) EXPECT(out[i] == total(i));
  OK(ncclReduceScatter(in, out, BLOCK, ncclInt, ncclSum, comm, NULL));
  for (int i = 0; i < BLOCK; ++i) EXPECT(out[i] == total(rank * BLOCK + i));
  OK(pncclAllGather(in, out, BLOCK, ncclInt, comm, NULL));
  for (int i = 0; i < ALL; ++i) EXPECT(out[i] == element(i / BLOCK, i % BLOCK));
#if NCCL_VERSION_CODE >= 22800
  OK(ncclAlltoAll(in, out, BLOCK, ncclInt, comm, NULL));
  for (int i = 0; i < ALL; ++i) EXPECT(out[i] == element(i / BLOCK, rank * BLOCK + i % BLOCK));
  OK(ncclGather(in, rank == 1 ? out : NULL, BLOCK, ncclInt, 1, comm, NULL));
  for (int i = 0; i < ALL && rank == 1; ++i) EXPECT(out[i] == element(i / BLOCK, i % BLOCK));
  OK(ncclScatter(rank == 2 ? in : NULL, out, BLOCK, ncclInt, 2, comm, NULL));
  for (int i = 0; i < BLOCK; ++i) EXPECT(out[i] == element(2, rank * BLOCK + i));
#endif
  OK(ncclAllReduce(rank == 0 ? NULL : in, rank == 0 ? NULL : out, 0, ncclInt, ncclSum, comm, NULL));

  OK(ncclCommFinalize(comm));
  GIVES(ncclBcast(out, 1, ncclInt, 0, comm, NULL), ncclInvalidUsage, "finalized");
  OK(ncclCommDestroy(comm));
}

void exchanges_complete_in_any_order(int rank) {
  /* Large enough for a send to wait for its receive. */
  enum { COUNT = 300001 };
  static int sent[2][COUNT], received[2][COUNT];
  for (int i = 0; i < 2 * COUNT; ++i) sent[i / COUNT][i % COUNT] = element(rank, i);
  const int next = (rank + 1) % RANKS, previous = (rank + RANKS - 1) % RANKS;
  ncclComm_t comms[2] = {join(rank), NULL};
  OK(ncclCommSplit(comms[0], 0, 0, &comms[1], NULL));

  int sums[2] = {rank, 10 * rank};
  OK(ncclGroupStart());
  for (int step = 0; step < 2; ++step) {
    const int which = (step + rank) % 2;
    OK(ncclGroupStart());
    if (rank == 0) OK(ncclAllReduce(&sums[which], &sums[which], 1, ncclInt, ncclSum, comms[which], NULL));
    OK(ncclSend(sent[which], COUNT, ncclInt, next, comms[which], NULL));
    OK(ncclGroupEnd());
    if (rank != 0) OK(ncclAllReduce(&sums[which], &sums[which], 1, ncclInt, ncclSum, comms[which], NULL));
    OK(ncclRecv(received[which], COUNT, ncclInt, previous, comms[which], NULL));
  }
  EXPECT(received[0][0] == 0 && sums[1] == 10 * rank);
  OK(ncclGroupEnd());
  EXPECT(sums[0] == 3 && sums[1] == 30);
  for (int i = 0; i < 2 * COUNT; ++i) EXPECT(received[i / COUNT][i % COUNT] == element(previous, i));

  if (rank == 0) OK(ncclSend(sent[1], 1, ncclInt, 2, comms[0], NULL));
  if (rank == 2) OK(ncclRecv(sums, 1, ncclInt, 0, comms[0], NULL));
  EXPECT(rank != 2 || sums[0] == element(0, COUNT));
  OK(ncclCommDestroy(comms[1]));
  OK(ncclCommDestroy(comms[0]));
}

/* The sends overlap each other and three receives, of which one comes from the rank itself. */
void sends_read_what_their_buffers_held_at_the_start(int rank) {
  enum { LENGTH = 300007, SHIFT = 200003 };
  static int values[RANKS * LENGTH];
  ncclComm_t comm = join(rank);
  for (int i = 0; i < RANKS * LENGTH; ++i) values[i] = RANKS * i + rank;
  OK(ncclGroupStart());
  for (int peer = 0; peer < RANKS; ++peer) {
    OK(ncclRecv(values + peer * LENGTH, LENGTH, ncclInt, peer, comm, NULL));
    OK(ncclSend(values + peer * SHIFT, LENGTH, ncclInt, peer, comm, NULL));
  }
  OK(ncclGroupEnd());
  for (int i = 0; i < RANKS * LENGTH; ++i) EXPECT(values[i] == RANKS * (rank * SHIFT + i % LENGTH) + i / LENGTH);
  OK(ncclCommDestroy(comm));
}

/* Each receive is within, around, across or equal to another. Distance 0 is the rank itself. */
void the_last_of_overlapping_receives_wins(int rank) {
  enum { UNIT = 10007, LENGTH = 12 * UNIT };
  static const struct {
    int from, to, length, distance;
  } messages[] = {{0, 0, 12, 1}, {3, 1, 4, 2}, {2, 2, 2, 0}, {5, 4, 3, 1}, {2, 2, 2, 0},
                  {1, 8, 2, 0},  {6, 8, 2, 2}, {0, 9, 1, 1}, {7, 10, 1, 0}};
  static int values[LENGTH], expected[LENGTH];
  ncclComm_t comm = join(rank);
  for (int i = 0; i < LENGTH; ++i) values[i] = RANKS * i + rank;
  OK(ncclGroupStart());
  for (size_t m = 0; m < sizeof messages / sizeof *messages; ++m) {
    const int from = messages[m].from * UNIT, to = messages[m].to * UNIT, length = messages[m].length * UNIT;
    const int sender = (rank + RANKS - messages[m].distance) % RANKS;
    OK(ncclSend(values + from, length, ncclInt, (rank + messages[m].distance) % RANKS, comm, NULL));
    OK(ncclRecv(values + to, length, ncclInt, sender, comm, NULL));
    for (int i = 0; i < length; ++i) expected[to + i] = RANKS * (from + i) + sender;
  }
  OK(ncclGroupEnd());
  for (int i = 0; i < LENGTH; ++i) EXPECT(values[i] == expected[i]);
  OK(ncclCommDestroy(comm));
}

void a_short_send_does_not_wait_for_its_receive(int rank) {
  int values[1000] = {rank};
  ncclComm_t comm = join(rank);
  OK(ncclSend(values, 1000, ncclInt, (rank + 1) % RANKS, comm, NULL));
  meet();
  OK(ncclRecv(values, 1000, ncclInt, (rank + RANKS - 1) % RANKS, comm, NULL));
  EXPECT(values[0] == (rank + RANKS - 1) % RANKS);
  OK(ncclCommDestroy(comm));
}

void premul_sum_scales_each_rank(int rank) {
  ncclComm_t comm = join(rank);
  float scalar = (float)rank + 1, in = 2, copied_result = 0, late_result = 0;
  ncclRedOp_t copied, late;
  OK(ncclRedOpCreatePreMulSum(&copied, &scalar, ncclFloat, ncclScalarHostImmediate, comm));
  OK(ncclRedOpCreatePreMulSum(&late, &scalar, ncclFloat, ncclScalarDevice, comm));
  EXPECT(copied >= ncclNumOps && late >= ncclNumOps);
  OK(ncclGroupStart());
  OK(ncclAllReduce(&in, &copied_result, 1, ncclFloat, copied, comm, NULL));
  OK(ncclAllReduce(&in, &late_result, 1, ncclFloat, late, comm, NULL));
  OK(ncclRedOpDestroy(copied, comm));
  scalar = 10;
  OK(ncclGroupEnd());
  EXPECT(copied_result == 12 && late_result == 60);
  GIVES(ncclAllReduce(&in, &in, 1, ncclFloat, copied, comm, NULL), ncclInvalidArgument, "not an operator");
  OK(ncclCommDestroy(comm));
}

/* Without shared memory, each rank counts as a host. */
void the_setting_compresses_long_averages(int rank) {
  enum { COUNT = 100000 };
  static float values[COUNT];
  setenv("TUTTI_SHM", "0", 1);
  setenv("TUTTI_NET_MBPS", "1000", 1);
  setenv("TUTTI_COMPRESS", "bfloat16", 1);
  ncclComm_t comm = join(rank);
  for (int i = 0; i < COUNT; ++i) values[i] = 1.001F;
  OK(ncclAllReduce(values, values, COUNT, ncclFloat, ncclAvg, comm, NULL));
  for (int i = 0; i < COUNT; ++i) EXPECT(values[i] == 1);
  OK(ncclCommDestroy(comm));
}

/* As nccl-tests expects. 3 * 100 wraps to 44, and 3 * 50 to -106. */
void integer_average_divides_the_wrapped_sum(int rank) {
  ncclComm_t comm = join(rank);
  int8_t values[] = {100, 50};
  OK(ncclAllReduce(values, values, 2, ncclInt8, ncclAvg, comm, NULL));
  EXPECT(values[0] == 14 && values[1] == -35);
  OK(ncclCommDestroy(comm));
}

void rccl_moves_float8_but_does_not_reduce_it(int rank) {
  enum { PATTERNS = 256 };
  ncclComm_t comm = join(rank);
  for (ncclDataType_t type = ncclFloat8e4m3; type <= ncclFloat8e5m2; ++type) {
    uint8_t in[PATTERNS], out[RANKS * PATTERNS] = {0};
    for (int i = 0; i < PATTERNS; ++i) in[i] = (uint8_t)i;
    ncclRedOp_t op;
    GIVES(ncclAllReduce(in, out, 1, type, ncclMax, comm, NULL), ncclInvalidArgument, "FNUZ");
    GIVES(ncclReduce(in, out, 1, type, ncclSum, 0, comm, NULL), ncclInvalidArgument, "FNUZ");
    GIVES(ncclReduceScatter(in, out, 1, type, ncclAvg, comm, NULL), ncclInvalidArgument, "FNUZ");
    GIVES(ncclRedOpCreatePreMulSum(&op, in, type, ncclScalarHostImmediate, comm), ncclInvalidArgument, "FNUZ");
    /* The ranks agree only if float8 travels as bytes, which a failed call does not fill with OCP's NaN. */
    OK(ncclAllGather(in, out, PATTERNS, rank == 1 ? ncclUint8 : type, comm, NULL));
    for (int i = 0; i < RANKS * PATTERNS; ++i) EXPECT(out[i] == i % PATTERNS);
  }
  OK(ncclCommDestroy(comm));
}

/* nccl.h does not declare these two. */
void rccl_all_to_alls_move_their_blocks(int rank) {
  ncclResult_t (*even)(const void*, void*, size_t, ncclDataType_t, ncclComm_t, void*) =
      dlsym(RTLD_DEFAULT, "ncclAllToAll");
  ncclResult_t (*uneven)(const void*, const size_t*, const size_t*, void*, const size_t*, const size_t*, ncclDataType_t,
                         ncclComm_t, void*) = dlsym(RTLD_DEFAULT, "ncclAllToAllv");
  EXPECT(even != NULL && uneven != NULL);
  static int in[ALL], out[ALL];
  for (int i = 0; i < ALL; ++i) in[i] = element(rank, i);
  ncclComm_t comm = join(rank);
  OK(even(in, out, BLOCK, ncclInt, comm, NULL));
  for (int i = 0; i < ALL; ++i) EXPECT(out[i] == element(i / BLOCK, rank * BLOCK + i % BLOCK));

  /* Rank r sends r elements to each rank. */
  const size_t in_counts[] = {rank, rank, rank}, in_offsets[] = {20, 10, 0};
  const size_t out_counts[] = {0, 1, 2}, out_offsets[] = {0, 3, 1};
  memset(out, 0, sizeof out);
  OK(uneven(rank == 0 ? NULL : in, in_counts, in_offsets, out, out_counts, out_offsets, ncclInt, comm, NULL));
  const int first = 20 - 10 * rank, expected[] = {0, element(2, first), element(2, first + 1), element(1, first), 0};
  EXPECT(memcmp(out, expected, sizeof expected) == 0);
  OK(ncclCommDestroy(comm));
}
