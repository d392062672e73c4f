/* A pretend switch in this process's memory, which combines its members' terms in rank order. Any thread may call. */
#pragma once

#include <limits.h>
#include <pthread.h>

#include "strict_memory.h"

/* A member is at most MOST_REQUESTS ahead of its own results, and those as far ahead of the slowest member's. */
enum { MOST_MEMBERS = 8, ROUNDS = 2 * MOST_REQUESTS };
enum { INT8, UINT8, INT32, UINT32, INT64, UINT64, FLOAT16, FLOAT32, FLOAT64, BFLOAT16, E4M3, E5M2 };
enum { SUM, PROD, MAX, MIN };
typedef enum { PENDING, TAKEN, DESERTED } Outcome;

typedef struct {
  char* terms[MOST_MEMBERS];
  size_t bytes;
  int type, op, given, taken;
} Round;
typedef struct Switch {
  struct Switch* next; /* Among those whose listener is open. */
  uintptr_t id;
  int owners, size, entered, is_closed;
  size_t most_bytes;
  unsigned first_deserted_round;
  Round rounds[ROUNDS];
} Switch;

static pthread_mutex_t switch_mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t switch_changed = PTHREAD_COND_INITIALIZER;
static Switch* open_switches;

static size_t element_bytes(int type) { return (size_t[]){1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1}[type]; }

/* Narrow floats that are not negative are ordered like their bits. Each takes other operators, to tell them apart. */
static int can_combine(int type, int op) {
  if (type == FLOAT16 || type == E4M3) return op == MAX;
  if (type == BFLOAT16 || type == E5M2) return op == MIN;
  return type != UINT8 || op != PROD;
}

#define COMBINE(Type, Wrapping)                                             \
  for (size_t at = 0; at < bytes; at += sizeof(Type)) {                     \
    Type left, right;                                                       \
    memcpy(&left, into + at, sizeof left);                                  \
    memcpy(&right, term + at, sizeof right);                                \
    if (op == SUM) left = (Type)((Wrapping)left + (Wrapping)right);         \
    if (op == PROD) left = (Type)((Wrapping)left * (Wrapping)right);        \
    if (op == MAX ? right > left : op == MIN && right < left) left = right; \
    memcpy(into + at, &left, sizeof left);                                  \
  }

static void combine(char* into, const char* term, size_t bytes, int type, int op) {
  if (type == INT8) COMBINE(int8_t, unsigned)
  if (type == UINT8 || type == E4M3 || type == E5M2) COMBINE(uint8_t, unsigned)
  if (type == FLOAT16 || type == BFLOAT16) COMBINE(uint16_t, unsigned)
  if (type == INT32) COMBINE(int32_t, uint32_t)
  if (type == UINT32) COMBINE(uint32_t, uint32_t)
  if (type == INT64) COMBINE(int64_t, uint64_t)
  if (type == UINT64) COMBINE(uint64_t, uint64_t)
  if (type == FLOAT32) COMBINE(float, float)
  if (type == FLOAT64) COMBINE(double, double)
}

static void clear_round(Round* round) {
  for (int rank = 0; rank < MOST_MEMBERS; ++rank) free(round->terms[rank]);
  memset(round, 0, sizeof *round);
}

static void disown(Switch* hub) {
  if (--hub->owners > 0) return;
  for (int i = 0; i < ROUNDS; ++i) clear_round(&hub->rounds[i]);
  free(hub);
}

static Switch* make_switch(void) {
  static uintptr_t made;
  Switch* hub = malloc(sizeof *hub);
  pthread_mutex_lock(&switch_mutex);
  *hub = (Switch){.next = open_switches, .id = ++made, .owners = 1, .first_deserted_round = UINT_MAX};
  open_switches = hub;
  pthread_mutex_unlock(&switch_mutex);
  return hub;
}

static void close_switch(Switch* hub) {
  pthread_mutex_lock(&switch_mutex);
  Switch** link = &open_switches;
  while (*link != hub) link = &(*link)->next;
  *link = hub->next;
  hub->is_closed = 1;
  pthread_cond_broadcast(&switch_changed);
  disown(hub);
  pthread_mutex_unlock(&switch_mutex);
}

/* Waits for all members. NULL where the switch closes first. */
static Switch* enter_switch(uintptr_t id, int size, size_t most_bytes) {
  pthread_mutex_lock(&switch_mutex);
  Switch* hub = open_switches;
  while (hub != NULL && hub->id != id) hub = hub->next;
  if (hub != NULL) {
    RULE(hub->entered == 0 || hub->size == size);
    if (hub->entered++ == 0 || most_bytes < hub->most_bytes) hub->most_bytes = most_bytes;
    hub->size = size;
    ++hub->owners;
    pthread_cond_broadcast(&switch_changed);
    while (hub->entered < size && !hub->is_closed) pthread_cond_wait(&switch_changed, &switch_mutex);
    if (hub->entered < size) {
      disown(hub);
      hub = NULL;
    }
  }
  pthread_mutex_unlock(&switch_mutex);
  return hub;
}

static void leave_switch(Switch* hub, unsigned rounds_given) {
  pthread_mutex_lock(&switch_mutex);
  if (rounds_given < hub->first_deserted_round) hub->first_deserted_round = rounds_given;
  disown(hub);
  pthread_mutex_unlock(&switch_mutex);
}

static void give_term(Switch* hub, unsigned number, int rank, const char* term, size_t bytes, int type, int op) {
  pthread_mutex_lock(&switch_mutex);
  Round* round = &hub->rounds[number % ROUNDS];
  if (round->given++ == 0) *round = (Round){.bytes = bytes, .type = type, .op = op, .given = 1};
  RULE(round->terms[rank] == NULL && round->bytes == bytes && round->type == type && round->op == op);
  round->terms[rank] = memcpy(malloc(bytes), term, bytes);
  for (int other = 1; round->given == hub->size && other < hub->size; ++other) {
    combine(round->terms[0], round->terms[other], bytes, type, op);
  }
  pthread_mutex_unlock(&switch_mutex);
}

static Outcome take_result(Switch* hub, unsigned number, char* out) {
  pthread_mutex_lock(&switch_mutex);
  Round* round = &hub->rounds[number % ROUNDS];
  Outcome outcome = number >= hub->first_deserted_round ? DESERTED : PENDING;
  if (round->given == hub->size) {
    outcome = TAKEN;
    memcpy(out, round->terms[0], round->bytes);
    if (++round->taken == hub->size) clear_round(round);
  }
  pthread_mutex_unlock(&switch_mutex);
  return outcome;
}
