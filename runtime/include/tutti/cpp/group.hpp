// Groups and their calls. Part of <tutti/tutti.hpp>.
#ifndef TUTTI_CPP_GROUP_HPP
#define TUTTI_CPP_GROUP_HPP

#include <cstdint>
#include <exception>
#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <tutti/cpp/handles.hpp>

namespace tutti {
inline namespace v1 {

class SubGroup;

// A borrowed group, cheap to copy. Where only the root uses a buffer, the other ranks may pass {}.
class Group {
 public:
  explicit Group(tutti_group_t handle) : handle_(handle) {}
  static Group find(const std::string& name) {
    tutti_group_t group = nullptr;
    check(tutti_group_find(name.c_str(), &group));
    return Group(group);
  }

  tutti_group_t handle() const noexcept { return handle_; }
  std::string name() const { return query(tutti_group_name); }
  int rank() const { return query(tutti_group_rank); }
  int size() const { return query(tutti_group_size); }
  int local_rank() const { return query(tutti_group_local_rank); }
  int local_size() const { return query(tutti_group_local_size); }
  int to_world_rank(int group_rank) const {
    int world_rank = 0;
    check(tutti_group_to_world_rank(handle_, group_rank, &world_rank));
    return world_rank;
  }
  // Empty for a rank of the world that is no member.
  std::optional<int> from_world_rank(int world_rank) const {
    int group_rank = 0;
    const tutti_result_t result = tutti_group_from_world_rank(handle_, world_rank, &group_rank);
    if (result == TUTTI_ERROR_NOT_FOUND) return std::nullopt;
    check(result);
    return group_rank;
  }

  // Empty for TUTTI_NO_COLOR.
  std::optional<SubGroup> split(int color, int key = 0) const;
  // The members that are still there. Every survivor calls it once.
  SubGroup shrink() const;
  // The number of the last collective that this rank completed; and, of a shrunk group, that all had in the old one.
  uint64_t completed() const { return query(tutti_group_completed); }
  uint64_t shrink_point() const { return query(tutti_group_shrink_point); }
  // Throws the first cause of the group's failure, if it has failed.
  void check_status() const { check(tutti_group_status(handle_)); }
  void abort(const char* reason) const { check(tutti_group_abort(handle_, reason)); }
  void abort(const std::string& reason) const { abort(reason.c_str()); }
  // In place of a collective that this rank cannot make, so that its next one cannot pass for it. A call of this class
  // that throws needs none.
  void refuse(const char* reason) const { check(tutti_group_refuse(handle_, reason)); }
  void refuse(const std::string& reason) const { refuse(reason.c_str()); }
  // Sets the group up for the GPU of a stream, as its first GPU collective would. It waits for every member.
  void prepare(tutti_stream_t stream) const { check(tutti_group_prepare(handle_, stream)); }

  void all_reduce(Input in, Output out, tutti_op_t op, tutti_stream_t stream = nullptr) const {
    admit([&] { detail::Arguments("all_reduce", in, out).out_holds(1); });
    check(tutti_all_reduce(in.data, out.data, in.count, in.type, op, handle_, stream));
  }
  void all_reduce(Output data, tutti_op_t op, tutti_stream_t stream = nullptr) const {
    all_reduce(data, data, op, stream);
  }
  void reduce(Input in, Output out, tutti_op_t op, int root, tutti_stream_t stream = nullptr) const {
    admit([&] {
      if (rank() == root) detail::Arguments("reduce", in, out).out_holds(1);
    });
    check(tutti_reduce(in.data, out.data, in.count, in.type, op, root, handle_, stream));
  }
  void broadcast(Input in, Output out, int root, tutti_stream_t stream = nullptr) const {
    admit([&] {
      if (rank() == root) detail::Arguments("broadcast", in, out).out_holds(1);
    });
    check(tutti_broadcast(in.data, out.data, out.count, out.type, root, handle_, stream));
  }
  void broadcast(Output data, int root, tutti_stream_t stream = nullptr) const { broadcast(data, data, root, stream); }
  void all_gather(Input in, Output out, tutti_stream_t stream = nullptr) const {
    admit([&] { detail::Arguments("all_gather", in, out).out_holds(size()); });
    check(tutti_all_gather(in.data, out.data, in.count, in.type, handle_, stream));
  }
  void reduce_scatter(Input in, Output out, tutti_op_t op, tutti_stream_t stream = nullptr) const {
    admit([&] { detail::Arguments("reduce_scatter", in, out).in_holds(size()); });
    check(tutti_reduce_scatter(in.data, out.data, out.count, out.type, op, handle_, stream));
  }
  void all_to_all(Input in, Output out, tutti_stream_t stream = nullptr) const {
    size_t count_per_rank = 0;
    admit([&] { count_per_rank = detail::Arguments("all_to_all", in, out).even_block_count(size()); });
    check(tutti_all_to_all(in.data, out.data, count_per_rank, in.type, handle_, stream));
  }
  void gather(Input in, Output out, int root, tutti_stream_t stream = nullptr) const {
    admit([&] {
      if (rank() == root) detail::Arguments("gather", in, out).out_holds(size());
    });
    check(tutti_gather(in.data, out.data, in.count, in.type, root, handle_, stream));
  }
  void scatter(Input in, Output out, int root, tutti_stream_t stream = nullptr) const {
    admit([&] {
      if (rank() == root) detail::Arguments("scatter", in, out).in_holds(size());
    });
    check(tutti_scatter(in.data, out.data, out.count, out.type, root, handle_, stream));
  }
  void barrier(tutti_stream_t stream = nullptr) const { check(tutti_barrier(handle_, stream)); }

  void all_gather_v(Input in, Output out, Blocks blocks, tutti_stream_t stream = nullptr) const {
    admit([&] { detail::Arguments("all_gather_v", in, out).out_holds(blocks, rank(), size()); });
    check(tutti_all_gather_v(in.data, out.data, blocks.counts.data(), detail::offsets_of(blocks), out.type, handle_,
                             stream));
  }
  void reduce_scatter_v(Input in, Blocks blocks, Output out, tutti_op_t op, tutti_stream_t stream = nullptr) const {
    admit([&] { detail::Arguments("reduce_scatter_v", in, out).in_holds(blocks, rank(), size()); });
    check(tutti_reduce_scatter_v(in.data, out.data, blocks.counts.data(), detail::offsets_of(blocks), in.type, op,
                                 handle_, stream));
  }
  void all_to_all_v(Input in, Blocks in_blocks, Output out, Blocks out_blocks, tutti_stream_t stream = nullptr) const {
    admit([&] { detail::Arguments("all_to_all_v", in, out).both_hold(in_blocks, out_blocks, size()); });
    check(tutti_all_to_all_v(in.data, in_blocks.counts.data(), detail::offsets_of(in_blocks), out.data,
                             out_blocks.counts.data(), detail::offsets_of(out_blocks), in.type, handle_, stream));
  }
  void gather_v(Input in, Output out, Blocks blocks, int root, tutti_stream_t stream = nullptr) const {
    admit([&] {
      if (rank() == root) detail::Arguments("gather_v", in, out).out_holds(blocks, rank(), size());
    });
    check(tutti_gather_v(in.data, in.count, out.data, blocks.counts.data(), detail::offsets_of(blocks), in.type, root,
                         handle_, stream));
  }
  void scatter_v(Input in, Blocks blocks, Output out, int root, tutti_stream_t stream = nullptr) const {
    admit([&] {
      if (rank() == root) detail::Arguments("scatter_v", in, out).in_holds(blocks, rank(), size());
    });
    check(tutti_scatter_v(in.data, blocks.counts.data(), detail::offsets_of(blocks), out.data, out.count, out.type,
                          root, handle_, stream));
  }

  void send(Input in, int peer, tutti_stream_t stream = nullptr) const {
    check(tutti_send(in.data, in.count, in.type, peer, handle_, stream));
  }
  void recv(Output out, int peer, tutti_stream_t stream = nullptr) const {
    check(tutti_recv(out.data, out.count, out.type, peer, handle_, stream));
  }
  // Transfers from send_to and recv_from, which progress together.
  void batch(std::span<const tutti_transfer_t> transfers, tutti_stream_t stream = nullptr) const {
    check(tutti_batch(transfers.data(), transfers.size(), handle_, stream));
  }
  void batch(std::initializer_list<tutti_transfer_t> transfers, tutti_stream_t stream = nullptr) const {
    check(tutti_batch(transfers.begin(), transfers.size(), handle_, stream));
  }

 private:
  // All that a collective does before its C call. Whatever that throws, the collective has used up its number.
  template <class Checks>
  void admit(Checks checks) const {
    try {
      checks();
    } catch (const std::exception& error) {
      tutti_group_refuse(handle_, error.what());
      throw;
    }
  }

  template <class T>
  T query(tutti_result_t (*function)(tutti_group_t, T*)) const {
    T value{};
    check(function(handle_, &value));
    return value;
  }

  tutti_group_t handle_;
};

// A group that is destroyed with this object.
class SubGroup : public Group {
 public:
  // Rank i is world_ranks[i]. Members wait for each other; a non-member gets a group that only translates ranks.
  SubGroup(const std::string& name, std::span<const int> world_ranks) : SubGroup(create(name, world_ranks)) {}
  SubGroup(const std::string& name, std::initializer_list<int> world_ranks)
      : SubGroup(name, std::span<const int>(world_ranks.begin(), world_ranks.size())) {}
  // Takes over a handle from the C API.
  explicit SubGroup(tutti_group_t owned) : Group(owned), owner_(owned) {}

 private:
  static tutti_group_t create(const std::string& name, std::span<const int> world_ranks) {
    tutti_group_t group = nullptr;
    check(tutti_group_create(name.c_str(), world_ranks.data(), static_cast<int>(world_ranks.size()), &group));
    return group;
  }

  detail::Owner<tutti_group_t, tutti_group_destroy> owner_;
};

inline std::optional<SubGroup> Group::split(int color, int key) const {
  tutti_group_t group = nullptr;
  check(tutti_group_split(handle_, color, key, &group));
  if (!group) return std::nullopt;
  return SubGroup(group);
}

inline SubGroup Group::shrink() const {
  tutti_group_t survivors = nullptr;
  check(tutti_group_shrink(handle_, &survivors));
  return SubGroup(survivors);
}

// The world of this thread's current context. Throws before init.
inline Group world() {
  tutti_group_t group = tutti_world();
  return group ? Group(group) : Group::find("world");
}

}  // namespace v1
}  // namespace tutti

#endif
