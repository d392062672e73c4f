// One rank's arguments for one collective call, and where its result must come from. Buffers are borrowed.
#pragma once

#include <tutti/tutti.h>

#include <cstddef>
#include <vector>

#include "collective.h"

namespace tutti::bench {

// What is timed, apart from the size and the placement.
struct Series {
  Collective collective;
  tutti_type_t type;
  tutti_op_t op;

  bool is_compressible() const;
};

struct Call : Series {
  int rank = 0;
  int ranks = 1;
  size_t count = 0;  // Of the whole buffer, or of the mean block where there are blocks.
  bool in_place = false;
  std::byte* in = nullptr;
  std::byte* out = nullptr;
  size_t in_count = 0;
  size_t out_count = 0;
  std::vector<size_t> counts;  // For each rank, where there are blocks.
  std::vector<size_t> offsets;
  int open_receives = 0;           // From the previous rank, on tags from 1 on. No message comes for them.
  bool on_stream = false;          // Tutti queues the call on a host stream, and waits for that.
  tutti_wire_t wire = 0;           // Of Tutti's operator, or 0 for the plain one.
  bool may_be_compressed = false;  // By that or by TUTTI_COMPRESS.

  int next_rank() const { return (rank + 1) % ranks; }
  int previous_rank() const { return (rank + ranks - 1) % ranks; }
};

// Each buffer holds all blocks. A call in place uses only the first.
Call make_call(const Series& series, size_t count, bool in_place, int rank, int ranks, std::byte* first,
               std::byte* second);

// `count` output elements at `offset` are those at `source_offset` of the inputs of `sources` ranks from
// `source_rank` on, reduced.
struct Segment {
  size_t offset;
  size_t count;
  int source_rank;
  size_t source_offset;
  int sources = 1;
};

std::vector<Segment> expected_segments(const Call& call, int root);

}  // namespace tutti::bench
