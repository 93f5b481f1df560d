// The Winograd engine's entry point. A new kernel size needs one more line here and in conv/winograd_costs.py.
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
  return run_if_chosen<1, 1>(problem, unknown, threads) || run_if_chosen<4, 2>(problem, unknown, threads) ||
         run_if_chosen<6, 2>(problem, unknown, threads) || run_if_chosen<4, 3>(problem, unknown, threads) ||
         run_if_chosen<6, 3>(problem, unknown, threads) || run_if_chosen<6, 4>(problem, unknown, threads) ||
         run_if_chosen<8, 4>(problem, unknown, threads) || run_if_chosen<8, 5>(problem, unknown, threads) ||
         run_if_chosen<8, 7>(problem, unknown, threads);
}

}  // namespace lsic::LSIC_ISA
