// Data-parallel training in two sub-groups: each half of the job trains a model of its own on Fashion-MNIST.
//
//   mpirun -n 4 fashion_mnist [EPOCHS [FOLDER [SEED]]]
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <numeric>
#include <tutti/tutti.hpp>
#include <vector>

#include "dataset.h"
#include "network.h"

namespace {

constexpr size_t batch_images = 64;
constexpr float first_learning_rate = 0.25F;
constexpr double least_accuracy = 0.8;

struct Model {
  const char* name;
  size_t hidden_units;
};
constexpr Model all_models[] = {{"narrow", 32}, {"wide", 96}};

// Each member takes its share of every batch. All apply the same summed gradient, so their weights stay equal.
double train_epoch(const tutti::Group& group, Network& network, const Dataset& data, int epoch, int epochs) {
  const size_t rank = group.rank();
  const size_t members = group.size();
  const std::span<float> weights = network.weights();
  std::vector<float> gradient(weights.size());
  double loss = 0;
  for (size_t first = 0; first < data.size(); first += batch_images) {
    std::fill(gradient.begin(), gradient.end(), 0.0F);
    for (size_t i = first + rank; i < std::min(first + batch_images, data.size()); i += members) {
      loss += network.add_gradient(data.image(i), data.labels[i], gradient);
    }
    group.all_reduce(gradient, TUTTI_SUM);

    const double progress = (epoch + static_cast<double>(first) / static_cast<double>(data.size())) / epochs;
    const auto step = static_cast<float>(first_learning_rate * (1 - progress) / batch_images);
    for (size_t i = 0; i < weights.size(); ++i) weights[i] -= step * gradient[i];
  }
  group.all_reduce(std::span(&loss, 1), TUTTI_SUM);
  return loss / static_cast<double>(data.size());
}

double test_accuracy(const tutti::Group& group, Network& network, const Dataset& data) {
  const size_t members = group.size();
  int right = 0;
  for (size_t i = group.rank(); i < data.size(); i += members) {
    if (network.classify(data.image(i)) == data.labels[i]) ++right;
  }
  group.all_reduce(std::span(&right, 1), TUTTI_SUM);
  return right / static_cast<double>(data.size());
}

bool members_agree(const tutti::Group& group, std::span<const float> weights) {
  std::vector<float> first_members(weights.size());
  group.broadcast(weights, first_members, 0);
  int same = std::memcmp(first_members.data(), weights.data(), weights.size_bytes()) == 0;
  group.all_reduce(std::span(&same, 1), TUTTI_MIN);
  return same != 0;
}

bool train_in_halves(int epochs, const std::string& folder, int seed) {
  const tutti::Session session;
  const tutti::Group world = tutti::world();
  if (world.size() < 2) throw std::runtime_error("two groups need two ranks or more. Start it with 'mpirun -n 4'.");
  const Dataset training = read_dataset(folder, "train");
  const Dataset test = read_dataset(folder, "t10k");
  if (world.rank() == 0) {
    std::printf("Fashion-MNIST, by Zalando Research: %zu training and %zu test images\n", training.size(), test.size());
  }
  world.barrier();

  const int half = world.size() / 2;
  const bool upper = world.rank() >= half;
  std::vector<int> members(upper ? world.size() - half : half);
  std::iota(members.begin(), members.end(), upper ? half : 0);
  const Model& model = all_models[upper];
  const tutti::SubGroup group(model.name, members);
  const bool prints = group.rank() == 0;

  Network network(model.hidden_units, seed * world.size() + world.rank());
  group.broadcast(network.weights(), 0);
  if (prints) {
    std::printf("%-6s  world ranks %d to %d train %zu weights\n", model.name, members.front(), members.back(),
                network.weights().size());
  }
  double accuracy = 0;
  for (int epoch = 0; epoch < epochs; ++epoch) {
    const double loss = train_epoch(group, network, training, epoch, epochs);
    accuracy = test_accuracy(group, network, test);
    if (prints)
      std::printf("%-6s  epoch %d  loss %.3f  test accuracy %.2f%%\n", model.name, epoch + 1, loss, 100 * accuracy);
  }
  const bool agree = members_agree(group, network.weights());
  if (prints) std::printf("%-6s  the members' weights %s\n", model.name, agree ? "are identical" : "DIFFER");
  if (prints && accuracy < least_accuracy) std::printf("%-6s  the accuracy is TOO LOW\n", model.name);
  world.barrier();
  return agree && accuracy >= least_accuracy;
}

}  // namespace

int main(int argc, char** argv) {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  const int epochs = argc > 1 ? std::atoi(argv[1]) : 3;
  if (epochs < 1 || argc > 4) {
    std::fprintf(stderr, "Usage: mpirun -n 4 fashion_mnist [EPOCHS [FOLDER [SEED]]]\n");
    return 2;
  }
  try {
    const char* folder = argc > 2 ? argv[2] : "/usr/share/datasets/fashion-mnist";
    return train_in_halves(epochs, folder, argc > 3 ? std::atoi(argv[3]) : 0) ? 0 : 1;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "fashion_mnist: %s\n", error.what());
    return 1;
  }
}
