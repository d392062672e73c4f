// Groups and their calls. Part of <tutti/tutti.hpp>.
#ifndef TUTTI_CPP_GROUP_HPP
#define TUTTI_CPP_GROUP_HPP

#include <cstdint>
#include <exception>
#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <tutti/cpp/arguments.hpp>
#include <tutti/cpp/counters.hpp>
#include <tutti/cpp/request.hpp>
#include <tutti/cpp/stream.hpp>
#include <vector>

namespace tutti {
inline namespace v1 {

class SubGroup;

// A borrowed group, cheap to copy. Where only the root uses a buffer, the other ranks may pass {}.
//
// Counts and types come from the buffers. Before anything is sent, a call checks that their types are equal, that their
// sizes suit the collective, and that each block lies inside its buffer. A call with one buffer works in place.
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
  // The members, and after them `count` processes that call Session::join.
  SubGroup grow(int count) const;
  // For their TUTTI_JOIN.
  std::string job_address() const { return query(tutti_job_address); }
  // As SubGroup(name, world_ranks), with ranks of this group.
  SubGroup create(const std::string& name, const std::vector<int>& ranks) const;
  // The number of the last collective that this rank completed; and, of a shrunk group, that all had in the old one.
  uint64_t completed() const { return query(tutti_group_completed); }
  uint64_t shrink_point() const { return query(tutti_group_shrink_point); }
  // This rank's calls on the group, its waits for the members, and its network traffic. No other rank takes part.
  std::vector<Counter> counters() const { return detail::read_counters(handle_); }
  // Throws the first cause of the group's failure, if it has failed.
  void check_status() const { check(tutti_group_status(handle_)); }
  void abort(const char* reason) const { check(tutti_group_abort(handle_, reason)); }
  void leave(const char* reason) const { check(tutti_group_leave(handle_, reason)); }
  void abort(const std::string& reason) const { abort(reason.c_str()); }
  // In place of a collective that this rank cannot make, so that its next one cannot pass for it. A call of this class
  // that throws needs none.
  void refuse(const char* reason) const { check(tutti_group_refuse(handle_, reason)); }
  void refuse(const std::string& reason) const { refuse(reason.c_str()); }
  // Sets the group up for the GPU of a stream, as its first GPU collective would. It waits for every member.
  void prepare(tutti_stream_t stream) const { check(tutti_group_prepare(handle_, stream)); }

  void all_reduce(Input in, Output out, tutti_op_t op, tutti_stream_t stream = nullptr) const {
    admit([&] {
      detail::Arguments("all_reduce", in, out).out_holds(1);
      op = detail::operator_for("all_reduce", in, op);
    });
    check(tutti_all_reduce(in.data, out.data, in.count, in.type, op, handle_, stream));
  }
  void all_reduce(Output data, tutti_op_t op, tutti_stream_t stream = nullptr) const {
    all_reduce(data, data, op, stream);
  }
  void reduce(Input in, Output out, tutti_op_t op, int root, tutti_stream_t stream = nullptr) const {
    admit([&] {
      if (rank() == root) detail::Arguments("reduce", in, out).out_holds(1);
      op = detail::operator_for("reduce", in, op);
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
    admit([&] {
      detail::Arguments("reduce_scatter", in, out).in_holds(size());
      op = detail::operator_for("reduce_scatter", in, op);
    });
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
  // Rank r gets the reduction of ranks 0 to r.
  void scan(Input in, Output out, tutti_op_t op, tutti_stream_t stream = nullptr) const {
    admit([&] {
      detail::Arguments("scan", in, out).out_holds(1);
      op = detail::operator_for("scan", in, op);
    });
    check(tutti_scan(in.data, out.data, in.count, in.type, op, handle_, stream));
  }
  void scan(Output data, tutti_op_t op, tutti_stream_t stream = nullptr) const { scan(data, data, op, stream); }
  // Of ranks 0 to r - 1. Rank 0 does not use out.
  void exclusive_scan(Input in, Output out, tutti_op_t op, tutti_stream_t stream = nullptr) const {
    admit([&] {
      if (rank() != 0) detail::Arguments("exclusive_scan", in, out).out_holds(1);
      op = detail::operator_for("exclusive_scan", in, op);
    });
    check(tutti_exclusive_scan(in.data, out.data, in.count, in.type, op, handle_, stream));
  }
  void exclusive_scan(Output data, tutti_op_t op, tutti_stream_t stream = nullptr) const {
    exclusive_scan(data, data, op, stream);
  }

  void all_gather_v(Input in, Output out, Blocks blocks, tutti_stream_t stream = nullptr) const {
    detail::ElementBlocks parts(blocks);
    admit([&] {
      detail::Arguments("all_gather_v", in, out).out_holds(blocks, rank(), size());
      parts.convert(out);
    });
    check(tutti_all_gather_v(in.data, out.data, parts.counts(), parts.offsets(), out.type, handle_, stream));
  }
  void reduce_scatter_v(Input in, Blocks blocks, Output out, tutti_op_t op, tutti_stream_t stream = nullptr) const {
    detail::ElementBlocks parts(blocks);
    admit([&] {
      detail::Arguments("reduce_scatter_v", in, out).in_holds(blocks, rank(), size());
      parts.convert(in);
      op = detail::operator_for("reduce_scatter_v", in, op);
    });
    check(tutti_reduce_scatter_v(in.data, out.data, parts.counts(), parts.offsets(), in.type, op, handle_, stream));
  }
  void all_to_all_v(Input in, Blocks in_blocks, Output out, Blocks out_blocks, tutti_stream_t stream = nullptr) const {
    detail::ElementBlocks in_parts(in_blocks), out_parts(out_blocks);
    admit([&] {
      detail::Arguments("all_to_all_v", in, out).both_hold(in_blocks, out_blocks, size());
      in_parts.convert(in);
      out_parts.convert(out);
    });
    check(tutti_all_to_all_v(in.data, in_parts.counts(), in_parts.offsets(), out.data, out_parts.counts(),
                             out_parts.offsets(), in.type, handle_, stream));
  }
  void gather_v(Input in, Output out, Blocks blocks, int root, tutti_stream_t stream = nullptr) const {
    detail::ElementBlocks parts(blocks);
    admit([&] {
      if (rank() != root) return;
      detail::Arguments("gather_v", in, out).out_holds(blocks, rank(), size());
      parts.convert(out);
    });
    check(tutti_gather_v(in.data, in.count, out.data, parts.counts(), parts.offsets(), in.type, root, handle_, stream));
  }
  void scatter_v(Input in, Blocks blocks, Output out, int root, tutti_stream_t stream = nullptr) const {
    detail::ElementBlocks parts(blocks);
    admit([&] {
      if (rank() != root) return;
      detail::Arguments("scatter_v", in, out).in_holds(blocks, rank(), size());
      parts.convert(in);
    });
    check(tutti_scatter_v(in.data, parts.counts(), parts.offsets(), out.data, out.count, out.type, root, handle_,
                          stream));
  }

  // The reductions with a function of two items as their operator, on host buffers. It is applied in rank order, unless
  // it comes from commutative(). The rules of tutti_op_create hold, so it cannot be mutable. Its parameters are of the
  // items' type, or auto. The input must be a span or a container, since an Input does not tell that type.
  //
  // A Stream keeps a copy of the function until a wait, done or notify sees the call ended. What it captures by
  // reference must live as long as the buffers. A bare tutti_stream_t takes only functions without state.
  template <detail::Typed In, detail::Callable Function, class Queue = std::nullptr_t>
  void all_reduce(In&& in, Output out, Function&& function, const Queue& stream = nullptr) const {
    with_function<detail::ItemIn<In>>(std::forward<Function>(function), stream,
                                      [&](tutti_op_t op) { all_reduce(in, out, op, stream); });
  }
  template <detail::Typed<Output> Data, detail::Callable Function, class Queue = std::nullptr_t>
  void all_reduce(Data&& data, Function&& function, const Queue& stream = nullptr) const {
    with_function<detail::ItemIn<Data>>(std::forward<Function>(function), stream,
                                        [&](tutti_op_t op) { all_reduce(data, op, stream); });
  }
  template <detail::Typed In, detail::Callable Function, class Queue = std::nullptr_t>
  void reduce(In&& in, Output out, Function&& function, int root, const Queue& stream = nullptr) const {
    with_function<detail::ItemIn<In>>(std::forward<Function>(function), stream,
                                      [&](tutti_op_t op) { reduce(in, out, op, root, stream); });
  }
  template <detail::Typed In, detail::Callable Function, class Queue = std::nullptr_t>
  void reduce_scatter(In&& in, Output out, Function&& function, const Queue& stream = nullptr) const {
    with_function<detail::ItemIn<In>>(std::forward<Function>(function), stream,
                                      [&](tutti_op_t op) { reduce_scatter(in, out, op, stream); });
  }
  template <detail::Typed In, detail::Callable Function, class Queue = std::nullptr_t>
  void reduce_scatter_v(In&& in, Blocks blocks, Output out, Function&& function, const Queue& stream = nullptr) const {
    with_function<detail::ItemIn<In>>(std::forward<Function>(function), stream,
                                      [&](tutti_op_t op) { reduce_scatter_v(in, blocks, out, op, stream); });
  }
  template <detail::Typed In, detail::Callable Function, class Queue = std::nullptr_t>
  void scan(In&& in, Output out, Function&& function, const Queue& stream = nullptr) const {
    with_function<detail::ItemIn<In>>(std::forward<Function>(function), stream,
                                      [&](tutti_op_t op) { scan(in, out, op, stream); });
  }
  template <detail::Typed<Output> Data, detail::Callable Function, class Queue = std::nullptr_t>
  void scan(Data&& data, Function&& function, const Queue& stream = nullptr) const {
    with_function<detail::ItemIn<Data>>(std::forward<Function>(function), stream,
                                        [&](tutti_op_t op) { scan(data, op, stream); });
  }
  template <detail::Typed In, detail::Callable Function, class Queue = std::nullptr_t>
  void exclusive_scan(In&& in, Output out, Function&& function, const Queue& stream = nullptr) const {
    with_function<detail::ItemIn<In>>(std::forward<Function>(function), stream,
                                      [&](tutti_op_t op) { exclusive_scan(in, out, op, stream); });
  }
  template <detail::Typed<Output> Data, detail::Callable Function, class Queue = std::nullptr_t>
  void exclusive_scan(Data&& data, Function&& function, const Queue& stream = nullptr) const {
    with_function<detail::ItemIn<Data>>(std::forward<Function>(function), stream,
                                        [&](tutti_op_t op) { exclusive_scan(data, op, stream); });
  }

  // Scalars. These calls block, and take an operator or a function. On a stream, pass std::span(&x, 1).
  template <Scalar T, detail::Reducer Op>
  [[nodiscard]] T all_reduce(const T& value, const Op& op) const {
    T result = value;
    all_reduce(detail::one(value), detail::one(result), suited<T>(op));
    return result;
  }
  // Empty except on the root.
  template <Scalar T, detail::Reducer Op>
  [[nodiscard]] std::optional<T> reduce(const T& value, const Op& op, int root) const {
    T result = value;
    reduce(detail::one(value), detail::one(result), suited<T>(op), root);
    return rank() == root ? std::optional<T>(std::in_place, result) : std::nullopt;
  }
  template <Scalar T, detail::Reducer Op>
  [[nodiscard]] T scan(const T& value, const Op& op) const {
    T result = value;
    scan(detail::one(value), detail::one(result), suited<T>(op));
    return result;
  }
  // Empty on rank 0.
  template <Scalar T, detail::Reducer Op>
  [[nodiscard]] std::optional<T> exclusive_scan(const T& value, const Op& op) const {
    T result = value;
    exclusive_scan(detail::one(value), detail::one(result), suited<T>(op));
    return rank() != 0 ? std::optional<T>(std::in_place, result) : std::nullopt;
  }
  // A variable is overwritten with the root's value, as a buffer is.
  template <Scalar T>
  T broadcast(T& value, int root) const requires(!std::is_const_v<T>) {
    broadcast(detail::one(value), root);
    return value;
  }
  template <Scalar T>
  [[nodiscard]] T broadcast(const T& value, int root) const {
    T result = value;
    return broadcast(result, root);
  }
  template <Scalar T>
  [[nodiscard]] std::vector<T> all_gather(const T& value) const {
    return collect(value, TUTTI_ANY_RANK, [&](Input in, Output out) { all_gather(in, out); });
  }
  // Empty except on the root.
  template <Scalar T>
  [[nodiscard]] std::vector<T> gather(const T& value, int root) const {
    return collect(value, root, [&](Input in, Output out) { gather(in, out, root); });
  }
  template <Scalar T>
  void scatter(Input in, T& value, int root) const requires(!std::is_const_v<T>) {
    scatter(in, detail::one(value), root);
  }

  void send(Input in, int peer, tutti_stream_t stream = nullptr) const {
    check(tutti_send(in.data, in.count, in.type, peer, handle_, stream));
  }
  void recv(Output out, int peer, tutti_stream_t stream = nullptr) const {
    check(tutti_recv(out.data, out.count, out.type, peer, handle_, stream));
  }
  template <Scalar T>
  void send(const T& value, int peer) const {
    send(detail::one(value), peer);
  }
  template <Scalar T>
  void recv(T& value, int peer) const requires(!std::is_const_v<T>) {
    recv(detail::one(value), peer);
  }
  // Transfers from send_to and recv_from, which progress together.
  void batch(std::span<const tutti_transfer_t> transfers, tutti_stream_t stream = nullptr) const {
    check(tutti_batch(transfers.data(), transfers.size(), handle_, stream));
  }
  void batch(std::initializer_list<tutti_transfer_t> transfers, tutti_stream_t stream = nullptr) const {
    check(tutti_batch(transfers.begin(), transfers.size(), handle_, stream));
  }

  // Host buffers or variables. Messages match by peer and tag, then in order. send, recv and batch have tag 0, so
  // a blocking call with a tag is irecv(x, peer, tag).wait().
  Request isend(Input in, int peer, int tag = 0) const {
    tutti_request_t request = nullptr;
    check(tutti_isend(in.data, in.count, in.type, peer, tag, handle_, &request));
    return {request, handle_, false};
  }
  // It also takes TUTTI_ANY_RANK and TUTTI_ANY_TAG.
  Request irecv(Output out, int peer, int tag = 0) const {
    tutti_request_t request = nullptr;
    check(tutti_irecv(out.data, out.count, out.type, peer, tag, handle_, &request));
    return {request, handle_, true};
  }
  template <Scalar T>
  Request isend(T& value, int peer, int tag = 0) const {
    return isend(detail::one(value), peer, tag);
  }
  template <Scalar T>
  Request irecv(T& value, int peer, int tag = 0) const requires(!std::is_const_v<T>) {
    return irecv(detail::one(value), peer, tag);
  }
  template <detail::Temporary T>
  Request isend(T&&, int, int = 0) const = delete;  // A temporary is gone before its request ends. Use a variable.
  template <detail::Temporary T>
  Request irecv(T&&, int, int = 0) const = delete;  // A temporary is gone before its request ends. Use a variable.

 private:
  // All that a collective does before its C call. Whatever that throws, the collective has used up its number.
  template <class Checks>
  void admit(Checks checks) const {
    try {
      checks();
    } catch (const std::exception& error) {
      tutti_group_refuse(handle_, error.what());
      throw;
    } catch (...) {
      tutti_group_refuse(handle_, "the program threw an exception.");
      throw;
    }
  }

  // Makes a call with the function as its operator.
  template <class Items, class Function, class Queue, class Call>
  void with_function(Function&& function, const Queue& stream, Call call) const {
    using T = std::remove_const_t<Items>;
    using Stored = std::decay_t<Function>;
    detail::Combiner combiner;
    if constexpr (detail::Stateless<Stored> || std::is_null_pointer_v<Queue>) {
      const Stored& borrowed = function;
      admit([&] { combiner.borrow<T>(borrowed); });
      call(combiner.op());
    } else {
      static_assert(std::is_base_of_v<Stream, Queue>,
                    "A queued tutti operator that has state, such as captures, needs a tutti::Stream to keep it. "
                    "A tutti_stream_t cannot.");
      Stream::Functions kept;
      admit([&] {
        const auto copy = std::make_shared<const Stored>(std::forward<Function>(function));
        kept.push_back(copy);
        combiner.borrow<T>(*copy);
      });
      call(combiner.op());
      if constexpr (std::is_base_of_v<Stream, Queue>) stream.Stream::keep(kept);
    }
  }

  template <class T, class Op>
  static const Op& suited(const Op& op) {
    static_assert(!std::is_same_v<Op, decltype(TUTTI_SUM)> || Element<T> || std::is_same_v<T, bool> ||
                      detail::is_complex<T> || detail::is_located<T>,
                  "tutti's built-in operators take numbers, bool, std::complex and tutti::Located. For this type, pass "
                  "a lambda that combines two values.");
    return op;
  }

  // Makes a call that gives the root, or every rank, the values of all.
  template <class T, class Call>
  std::vector<T> collect(const T& value, int root, Call call) const {
    // A std::vector<bool> holds no bools.
    using Slot = std::conditional_t<std::is_same_v<T, bool>, unsigned char, T>;
    const Slot own = value;
    std::vector<Slot> all;
    admit([&] {
      if (root == TUTTI_ANY_RANK || root == rank()) all = std::vector<Slot>(static_cast<size_t>(size()), own);
    });
    call(detail::one(own), all);
    if constexpr (std::is_same_v<T, bool>) {
      return {all.begin(), all.end()};
    } else {
      return all;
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

// A group that is destroyed with this object. Give each group one owner.
class SubGroup : public Group {
 public:
  // Rank i is world_ranks[i]. Members wait for each other; a non-member gets a group that only translates ranks.
  SubGroup(const std::string& name, std::span<const int> world_ranks) : SubGroup(create_in_world(name, world_ranks)) {}
  SubGroup(const std::string& name, std::initializer_list<int> world_ranks)
      : SubGroup(name, std::span<const int>(world_ranks.begin(), world_ranks.size())) {}
  // Takes over a handle from the C API.
  explicit SubGroup(tutti_group_t owned) : Group(owned), owner_(owned) {}

 private:
  static tutti_group_t create_in_world(const std::string& name, std::span<const int> world_ranks) {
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

inline SubGroup Group::grow(int count) const {
  tutti_group_t grown = nullptr;
  check(tutti_group_grow(handle_, count, &grown));
  return SubGroup(grown);
}

inline SubGroup Group::create(const std::string& name, const std::vector<int>& ranks) const {
  tutti_group_t group = nullptr;
  check(tutti_group_create_within(handle_, name.c_str(), ranks.data(), static_cast<int>(ranks.size()), &group));
  return SubGroup(group);
}

// The world of this thread's current context. Throws before init.
inline Group world() {
  tutti_group_t group = tutti_world();
  return group ? Group(group) : Group::find("world");
}

}  // namespace v1
}  // namespace tutti

#endif
