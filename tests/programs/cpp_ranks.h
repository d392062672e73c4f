// Ranks that are threads, for the tests of tutti.hpp.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <string>
#include <thread>
#include <tutti/tutti.hpp>
#include <vector>

namespace cpp_ranks {

inline constexpr int rank_count = 3;
inline constexpr const char* test_settings[] = {"TUTTI_SOCKET_IFNAME=lo", "TUTTI_TIMEOUT=60", nullptr};

inline tutti_config_t config_of(int rank, int size) {
  tutti_config_t config =
      tutti::thread_config(testing::UnitTest::GetInstance()->current_test_info()->name(), rank, size);
  config.settings = test_settings;
  return config;
}

inline void run_rank(const tutti_config_t& config, const std::function<void(const tutti::Group&, int)>& body) {
  try {
    const tutti::Context context(config);
    body(tutti::world(), config.rank);
  } catch (const tutti::Error& error) {
    ADD_FAILURE() << "rank " << config.rank << ": " << error.what();
  }
}

inline void on_every_rank(const std::function<void(const tutti::Group& world, int rank)>& body, int size = rank_count) {
  std::vector<std::jthread> threads;
  for (int rank = 0; rank < size; ++rank) threads.emplace_back(run_rank, config_of(rank, size), body);
}

inline void expect_error(tutti_result_t code, const std::string& text, const std::function<void()>& call) {
  try {
    call();
    ADD_FAILURE() << "no error with '" << text << "'";
  } catch (const tutti::Error& error) {
    EXPECT_EQ(error.code(), code) << error.what();
    EXPECT_NE(std::string(error.what()).find(text), std::string::npos) << error.what();
  }
}

}  // namespace cpp_ranks
