// The `_cpu` module: picks an instruction set and binds the kernels.
#include <algorithm>
#include <atomic>
#include <optional>
#include <string>
#include <vector>

#include "common/bindings.h"
#include "cpu/kernels.h"

namespace lsic {
namespace {

struct Build {
  std::string name;
  Kernels kernels;
};

// The builds that this processor can run, best first.
const std::vector<Build>& builds() {
  static const std::vector<Build> found = [] {
    std::vector<Build> list;
#if defined(__x86_64__)
    const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    if (has_avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
        __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq"))
      list.push_back({"avx512", avx512::kernels()});
    if (has_avx2) list.push_back({"avx2", avx2::kernels()});
#endif
    list.push_back({"baseline", baseline::kernels()});
    return list;
  }();
  return found;
}

std::atomic<std::size_t> chosen{0};

const Kernels& kernels() { return builds()[chosen].kernels; }

void use_instruction_set(const std::string& name) {
  const auto build = std::find_if(builds().begin(), builds().end(), [&](const Build& b) { return b.name == name; });
  if (build == builds().end()) throw pybind11::value_error("this processor has no instruction set named " + name);
  chosen = build - builds().begin();
}

std::vector<std::string> instruction_sets() {
  std::vector<std::string> names;
  for (const Build& build : builds()) names.push_back(build.name);
  return names;
}

struct OnThreads {
  using Context = int;
  static void run(const Rescale& pass, int threads) { kernels().rescale(pass, threads); }
  static void run(const BiasGradient& pass, int threads) { kernels().bias_gradient(pass, threads); }
  static void run(const WindowCount& pass, int threads) { kernels().window_count(pass, threads); }
};

// (values, factor, activated) for each part, and the activation's slope.
using ImageArgument = std::pair<std::vector<std::array<Tensor, 3>>, float>;
using Pair = std::array<Index, 2>;

std::vector<Part> parts_of(const ImageArgument& image) {
  std::vector<Part> parts;
  for (const auto& [values, factor, activated] : image.first) parts.push_back({values, factor, activated});
  return parts;
}

void convolve(int unknown, const ImageArgument& fine, const ImageArgument& coarse, Tensor weight, Tensor bias,
              Tensor gate, Pair stride, Pair padding, std::array<int, 2> transform, int threads) {
  const std::vector<Part> fine_parts = parts_of(fine), coarse_parts = parts_of(coarse);
  const auto sought = static_cast<Unknown>(unknown);
  const Convolution problem{
      {fine_parts.data(), static_cast<Index>(fine_parts.size()), fine.second, sought == Unknown::Fine},
      {coarse_parts.data(), static_cast<Index>(coarse_parts.size()), coarse.second, sought == Unknown::Coarse},
      weight,
      {stride[0], stride[1]},
      {padding[0], padding[1]},
      bias,
      gate,
      transform[0],
      transform[1]};
  if (problem.points == 0)
    kernels().convolve_directly(problem, sought, threads);
  else if (!kernels().winograd(problem, sought, threads))
    throw pybind11::value_error("no such Winograd transform is built");
}

// Numbers the positions that a contiguous (height, width) plane of bytes marks, one for each row of `matrix`.
std::vector<Index> rows_of(const Tensor& marks, const Tensor& matrix) {
  std::vector<Index> rows(marks.size[0] * marks.size[1]);
  Index count = 0;
  for (std::size_t i = 0; i < rows.size(); ++i)
    rows[i] = static_cast<const std::uint8_t*>(marks.data)[i] ? count++ : -1;
  if (count != matrix.size[0]) throw pybind11::value_error("a matrix needs one row for each marked position");
  return rows;
}

void sum_diagonals(Tensor sums, Tensor scores, Tensor wanted, Tensor given, int threads) {
  kernels().sum_diagonals(sums, scores, rows_of(wanted, sums).data(), rows_of(given, scores).data(), threads);
}

}  // namespace
}  // namespace lsic

PYBIND11_MODULE(_cpu, module) {
  using namespace lsic;
  module.def("instruction_sets", instruction_sets);
  module.def("instruction_set", [] { return builds()[chosen].name; });
  module.def("use_instruction_set", use_instruction_set);
  module.def("multiplies_bfloat16", [] { return kernels().multiplies_bfloat16(); });
  bind_passes<OnThreads>(module);
  module.def("convolve", convolve, WithoutGil());
  module.def(
      "sum_pixels",
      [](Tensor totals, const ImageArgument& image, int threads) {
        const std::vector<Part> parts = parts_of(image);
        kernels().sum_pixels(totals, {parts.data(), static_cast<Index>(parts.size()), image.second}, threads);
      },
      WithoutGil());
  module.def(
      "mask_changes", [](Tensor changes, Tensor mask, int threads) { kernels().mask_changes(changes, mask, threads); },
      WithoutGil());
  module.def(
      "attend",
      [](Tensor pixels, Tensor keys, Tensor values, Tensor real, Tensor result, Tensor gradient, Tensor key_sums,
         Tensor value_sums, Index shares, int threads) {
        kernels().attend({pixels, keys, values, real, result, gradient, key_sums, value_sums, shares}, threads);
      },
      WithoutGil());
  module.def(
      "gram",
      [](Tensor gram, Tensor features, float scale, Index shares, int threads) {
        kernels().gram(gram, features, scale, shares, threads);
      },
      WithoutGil());
  module.def(
      "mix_channels",
      [](Tensor result, Tensor features, Tensor matrix, Index shares, int threads) {
        kernels().mix_channels(result, features, matrix, shares, threads);
      },
      WithoutGil());
  module.def(
      "batch_norm",
      [](Tensor output, Tensor input, Tensor residual, Tensor weight, Tensor bias, Tensor running_mean,
         Tensor running_var, Tensor statistics, std::optional<double> momentum, double eps, float slope, int threads) {
        kernels().batch_norm({input, output, weight, bias, statistics, momentum.has_value(), slope},
                             {residual, running_mean, running_var, momentum.value_or(0), eps}, threads);
      },
      WithoutGil());
  module.def(
      "batch_norm_backward",
      [](Tensor of_input, Tensor of_residual, Tensor gradient, Tensor input, Tensor output, Tensor of_weight,
         Tensor of_bias, Tensor weight, Tensor bias, Tensor statistics, bool from_batch, float slope, int threads) {
        kernels().batch_norm_backward({input, output, weight, bias, statistics, from_batch, slope},
                                      {gradient, of_input, of_residual, of_weight, of_bias}, threads);
      },
      WithoutGil());
  module.def("sum_diagonals", sum_diagonals, WithoutGil());
  module.def(
      "pool",
      [](Tensor features, Tensor pooled, Tensor choices, Tensor bias, int threads) {
        kernels().pool({features, pooled, choices}, bias, threads);
      },
      WithoutGil());
  module.def(
      "spread",
      [](Tensor features, Tensor pooled, Tensor choices, int threads) {
        kernels().spread({features, pooled, choices}, threads);
      },
      WithoutGil());
}
