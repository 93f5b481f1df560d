// The Winograd engine's entry point. A new kernel size needs one more entry here and in conv/cpu_costs.py.
#include <initializer_list>

#include "cpu/winograd/convolve.h"
#include "cpu/winograd/weight_gradient.h"

namespace lsic::LSIC_ISA {
namespace {

template <int Points, int Taps>
bool run_if_chosen(const Convolution& problem, Unknown unknown, int threads) {
  if (problem.points != Points || problem.taps != Taps) return false;
  const Plan plan(problem, unknown);
  if (unknown == Unknown::Weight)
    WeightGradient<Points, Taps>::run(plan, threads);
  else
    Convolve<Points, Taps>::run(plan, threads);
  return true;
}

}  // namespace

bool winograd(const Convolution& problem, Unknown unknown, int threads) {
  for (const auto run : {run_if_chosen<3, 2>, run_if_chosen<4, 2>, run_if_chosen<5, 2>, run_if_chosen<6, 2>,
                         run_if_chosen<4, 3>, run_if_chosen<6, 3>, run_if_chosen<6, 4>, run_if_chosen<8, 4>,
                         run_if_chosen<6, 5>, run_if_chosen<8, 5>, run_if_chosen<8, 7>})
    if (run(problem, unknown, threads)) return true;
  return false;
}

}  // namespace lsic::LSIC_ISA
