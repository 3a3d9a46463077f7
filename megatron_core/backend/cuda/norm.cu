// A team of threads normalizes each run of a row's columns: a warp if the run is short, and else a block.
#include "megatron_core/backend/cuda/column_sums.h"

namespace braid::cuda {

constexpr int kHeldPacks = 3;

// A thread's share of a run. Its first packs stay in registers, which for a block covers 6144 columns.
// `load` gives the others again at each use.
template <int Threads, class Load>
class HeldRun {
 public:
  BRAID_DEVICE HeldRun(int64_t item, int64_t width, Load load) : item_(item), width_(width), load_(load) {
#pragma unroll
    for (int i = 0; i < kHeldPacks; ++i) {
      if (place(i).count > 0) held_[i] = load(place(i));
    }
  }

  // Calls `visit` with each of the thread's places, and what `load` gives for it.
  template <class Visit>
  BRAID_DEVICE void walk(Visit visit) const {
#pragma unroll
    for (int i = 0; i < kHeldPacks; ++i) {
      if (place(i).count > 0) visit(place(i), held_[i]);
    }
    for (int i = kHeldPacks; place(i).count > 0; ++i) visit(place(i), load_(place(i)));
  }

  // The mean over the whole run of what `term` gives. Every thread of the team gets the result.
  template <class Term>
  BRAID_DEVICE float mean(Term term) const {
    float sum = 0;
    walk([&](Place at, const auto& loaded) { sum = fold(Plus(), sum, term(loaded), at.count); });
    return over_team<Threads>(Plus(), sum) / static_cast<float>(width_);
  }

 private:
  BRAID_DEVICE Place place(int i) const {
    return place_in(item_, (int64_t{threadIdx.x} % Threads + int64_t{i} * Threads) * kPack, width_);
  }

  int64_t item_, width_;
  Load load_;
  decltype(load_(Place())) held_[kHeldPacks]{};
};

// A norm's runs, as the rows of a narrower matrix. Most norms have one run, and then need no division.
struct NormRuns {
  View statistics;
  int64_t width, runs;
  float gain_offset;

  BRAID_DEVICE Place in_tensor(Place place) const {
    if (runs == 1) return place;
    return {place.row / runs, place.row % runs * width + place.column, place.count};
  }
  // `which` is 0 for the mean, and 1 for the inverse of the deviation.
  BRAID_DEVICE float& statistic(int64_t item, int which) const {
    return runs == 1 ? statistics.at<float>(item, which)
                     : statistics.at<float>(item / runs, item % runs * 2 + which);
  }
  BRAID_DEVICE Pack normalized(const View& in, Place place) const {
    const float mean = statistic(place.row, 0), inverse_deviation = statistic(place.row, 1);
    return each([&](float x) { return (x - mean) * inverse_deviation; }, in.load(in_tensor(place)));
  }
  BRAID_DEVICE Pack gain(const View& weight, Place place) const {
    return each([&](float w) { return w + gain_offset; }, weight.load(place));
  }
  bool suits_a_warp() const { return width <= int64_t{kHeldPacks} * kTileColumns; }
};

template <int Threads>
struct NormKernel {
  NormRuns norm;
  View given, addend, in, weight, bias, out;
  bool centered;
  float epsilon;

  BRAID_DEVICE void operator()(int64_t item) const {
    if (addend) {
      walk(Threads, item, norm.width, [&](Place place) {
        const Place at = norm.in_tensor(place);
        in.store(at, each(Plus(), given.load(at), addend.load(at)));
      });
    }
    const auto load = [&](Place place) { return in.load(norm.in_tensor(place)); };
    const HeldRun<Threads, decltype(load)> run(item, norm.width, load);
    const float mean = centered ? run.mean([](const Pack& values) { return values; }) : 0;
    const float variance = run.mean(
        [&](const Pack& values) { return each([&](float x) { return (x - mean) * (x - mean); }, values); });
    const float inverse_deviation = 1 / sqrtf(variance + epsilon);
    run.walk([&](Place place, const Pack& values) {
      out.store(norm.in_tensor(place),
                each([&](float x, float w, float b) { return (x - mean) * inverse_deviation * w + b; },
                     values, norm.gain(weight, place), bias ? bias.load(place) : Pack{}));
    });
    if (threadIdx.x % Threads != 0) return;
    norm.statistic(item, 0) = mean;
    norm.statistic(item, 1) = inverse_deviation;
  }
};

template <int Threads>
struct NormBackwardKernel {
  struct Terms {
    Pack weighted;  // the output's gradient times the weight
    Pack normalized;
  };

  NormRuns norm;
  View in, weight, out_gradient, addend, in_gradient;
  bool centered;

  BRAID_DEVICE void operator()(int64_t item) const {
    const auto load = [&](Place place) {
      return Terms{each(Times(), out_gradient.load(norm.in_tensor(place)), norm.gain(weight, place)),
                   norm.normalized(in, place)};
    };
    const HeldRun<Threads, decltype(load)> run(item, norm.width, load);
    const float along_mean = centered ? run.mean([](const Terms& terms) { return terms.weighted; }) : 0;
    const float along_input =
        run.mean([](const Terms& terms) { return each(Times(), terms.weighted, terms.normalized); });
    const float inverse_deviation = norm.statistic(item, 1);
    run.walk([&](Place place, const Terms& terms) {
      const auto gradient = [&](float g, float x, float other) {
        return (g - along_mean - x * along_input) * inverse_deviation + other;
      };
      const Place at = norm.in_tensor(place);
      in_gradient.store(at,
                        each(gradient, terms.weighted, terms.normalized, addend ? addend.load(at) : Pack{}));
    });
  }
};

template <template <int> class Kernel, class... Members>
void for_runs(Queue& queue, int64_t count, const NormRuns& norm, Members... members) {
  if (norm.suits_a_warp()) return for_warps(queue, count, Kernel<kWarp>{norm, members...});
  for_blocks(queue, count, Kernel<kBlock>{norm, members...});
}

void run(Queue& queue, const kernel::Norm& op) {
  const NormRuns norm{View(op.statistics), op.weight.size(), op.in.columns() / op.weight.size(),
                      op.gain_offset};
  for_runs<NormKernel>(queue, op.in.rows() * norm.runs, norm, View(op.in), View(op.addend),
                       View(op.addend ? op.sum : op.in), View(as_row(op.weight)), View(as_row(op.bias)),
                       View(op.out), op.kind == NormKind::Layer, op.epsilon);
}

void run(Queue& queue, const kernel::NormBackward& op) {
  const View in(op.in), out_gradient(op.out_gradient);
  const NormRuns norm{View(op.statistics), op.weight.size(), op.in.columns() / op.weight.size(),
                      op.gain_offset};
  const int64_t items = op.in.rows() * norm.runs;
  if (op.weight_gradient) {
    add_rows(queue, items, op.weight_gradient, op.grid, [=] __device__(Place place) -> Pack {
      return each(Times(), out_gradient.load(norm.in_tensor(place)), norm.normalized(in, place));
    });
  }
  if (op.bias_gradient)
    add_rows(queue, items, op.bias_gradient, op.grid,
             [=] __device__(Place place) -> Pack { return out_gradient.load(norm.in_tensor(place)); });
  for_runs<NormBackwardKernel>(queue, op.in_gradient ? items : 0, norm, in, View(as_row(op.weight)),
                               out_gradient, View(op.addend), View(op.in_gradient),
                               op.kind == NormKind::Layer);
}

}  // namespace braid::cuda
