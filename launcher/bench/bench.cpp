// `tutti bench`: goes through every series and size, on every rank of the job.
#include <unistd.h>
#include <tutti/tutti.hpp>

#include <algorithm>
#include <cstdio>

#include "../command.h"
#include "algorithms.h"
#include "floors.h"
#include "job_settings.h"
#include "memory.h"
#include "overlap.h"
#include "report.h"
#include "rows.h"
#include "support/output_file.h"

namespace tutti::bench {
namespace {

struct Buffers {
  Buffers(size_t bytes, bool from_tutti)
      : first(allocate_buffer(bytes, from_tutti)), second(allocate_buffer(bytes, from_tutti)) {}

  Call call(const Series& series, size_t count, bool in_place) const {
    return make_call(series, count, in_place, world().rank(), world().size(), first.get(), second.get());
  }

  Buffer first;
  Buffer second;
};

// Tutti, and whatever the options set beside it. `mpi` may be null.
class Field {
 public:
  Field(const Options& options, size_t buffer_bytes, Contender* mpi)
      : options_(options), buffers_(buffer_bytes, options.tutti_memory), rival_(mpi) {
    if (options.rival != Rival::none && options.rival != Rival::mpi) rival_ = tutti_.get();
    // An MPI program would not have Tutti's memory.
    if (mpi && options.tutti_memory) mpi_buffers_.emplace(buffer_bytes, false);
    if (options.floor) floors_ = make_floors(buffers_.first.get(), buffers_.second.get());
    if (options.algorithms) algorithms_.emplace();
    // It counts for the whole job even where only one rank has it.
    world().all_reduce(std::span(&job_compresses_, 1), TUTTI_MAX);
  }

  Job describe() const {
    const char* suffix = options_.rival == Rival::float32 ? " on float32"
                         : options_.rival == Rival::plain ? " with plain calls"
                                                          : "";
    return {world().size(), tutti_->description(), rival_ ? rival_->description() + suffix : ""};
  }

  Measurement measure(const Row& row, bool in_place) {
    const Call call = as_asked(plain(buffers_, row.series, row.count, in_place));
    if (algorithms_) return algorithms_->measure(call, options_);
    if (options_.overlap) return measure_overlap(call, options_, *tutti_);
    Series series = row.series;
    if (options_.rival == Rival::float32) series.type = TUTTI_FLOAT32;
    const size_t count = row.count * tutti_type_size(row.series.type) / tutti_type_size(series.type);
    const Call plain_call = plain(mpi_buffers_ ? *mpi_buffers_ : buffers_, series, count, in_place);
    const Call rival_call = options_.rival == Rival::plain ? plain_call : as_asked(plain_call);
    return bench::measure(call, options_, *tutti_, count == 0 && row.count > 0 ? nullptr : rival_, rival_call, floors_);
  }

 private:
  Call plain(const Buffers& buffers, const Series& series, size_t count, bool in_place) const {
    Call call = buffers.call(series, count, in_place);
    call.may_be_compressed = job_compresses_ != 0 && call.is_compressible();
    return call;
  }

  Call as_asked(Call call) const {
    call.wire = options_.wire;
    call.may_be_compressed |= call.wire != 0;
    call.open_receives = options_.open_receives;
    call.on_stream = options_.on_stream;
    return call;
  }

  const Options& options_;
  std::unique_ptr<Contender> tutti_ = make_tutti_contender();
  Buffers buffers_;
  std::optional<Buffers> mpi_buffers_;
  Contender* rival_;
  std::vector<Yardstick> floors_;
  std::optional<AlgorithmRace> algorithms_;
  int job_compresses_ = read_job_settings().compresses ? 1 : 0;
};

uint64_t growth(uint64_t before, uint64_t after) { return std::max(before, after) - before; }

std::vector<MemoryGrowth> gather_growth(const MemoryGrowth& own, const Group& job) {
  std::vector<MemoryGrowth> all(job.size());
  job.all_gather({&own, sizeof own, TUTTI_UINT8}, {all.data(), all.size() * sizeof own, TUTTI_UINT8});
  return all;
}

void check_page(const Options& options, const std::error_code& problem) {
  if (!problem) return;
  throw std::runtime_error("rank 0 cannot write " + options.html_file + ": " + problem.message() +
                           ". Give --html another path.");
}

launcher::ExitCode run(const Options& options) {
  const std::unique_ptr<Contender> mpi = options.rival == Rival::mpi ? load_mpi_contender() : nullptr;
  const uint64_t before_init = resident_bytes();
  const Session session;
  const uint64_t init_growth = growth(before_init, resident_bytes());
  const Group job = world();

  Results results{list_rows(options)};
  Field field(options, largest_bytes(results.rows), mpi.get());
  const Job description = field.describe();
  const bool prints = job.rank() == 0, is_json = options.format == Format::json, has_page = !options.html_file.empty();
  // Before the run, which may be long, and without harm to an earlier page.
  if (has_page) check_on_rank_0([&] { check_page(options, try_replacing_file(options.html_file)); });
  if (prints && !is_json) print_table_start(options, description);
  const bool rows_show_on_terminal = !is_json && isatty(STDOUT_FILENO) != 0;
  ProgressReport progress{results.rows.size(), std::chrono::seconds(5), stderr};

  const uint64_t before_calls = resident_bytes();
  for (Row& row : results.rows) {
    const bool has_both = row.series.collective.has_in_place_form();
    if (options.out_of_place || !has_both) row.out_of_place = field.measure(row, false);
    if (options.in_place && has_both) row.in_place = field.measure(row, true);
    if (prints && !is_json) print_table_row(options, row, &row == results.rows.data() ? nullptr : &row - 1);
    if (prints && !rows_show_on_terminal) progress.add(row);
  }
  results.memory = gather_growth({init_growth, growth(before_calls, peak_resident_bytes())}, job);
  // First, so that a page which cannot be written does not cost the figures.
  if (prints) is_json ? print_json(options, description, results) : print_table_end(options, results);
  if (prints && has_page)
    check_page(options, replace_file(options.html_file, html_page(options, description, results)));
  // mpirun ends every rank as soon as one exits with an error, so the report must be out by then.
  std::fflush(stdout);
  job.barrier();
  return results.wrong() == 0 ? launcher::exit_success : launcher::wrong_result;
}

}  // namespace
}  // namespace tutti::bench

tutti::launcher::ExitCode tutti::launcher::run_bench(const Arguments& arguments) {
  const std::optional<bench::Options> options = bench::parse_options(arguments);
  return options ? bench::run(*options) : exit_success;
}
