#include "megatron_core/backend/cuda/dropout_mask.h"
#include "megatron_core/backend/cuda/exact_sums.h"

namespace braid::cuda {
namespace {

// Contiguous tensors of one shape, flat buckets above all, are worked on as one long row.
template <class... Others>
void flatten_if_possible(Tensor& first, Others&... others) {
  if (!(first.contiguous() && ... && (others.contiguous() && others.size() == first.size()))) return;
  first = as_row(first);
  ((others = as_row(others)), ...);
}

struct Activated {
  float value, slope;
};

BRAID_DEVICE float sigmoid(float x) { return 1 / (1 + expf(-x)); }

BRAID_DEVICE Activated activated(ActivationKind kind, float x) {
  if (kind == ActivationKind::Relu) return {x < 0 ? 0 : x, x > 0 ? 1.F : 0};
  if (kind == ActivationKind::SquaredRelu) return {x < 0 ? 0 : x * x, x < 0 ? 0 : 2 * x};
  if (kind == ActivationKind::Tanh) return {tanhf(x), 1 - tanhf(x) * tanhf(x)};
  if (kind == ActivationKind::Gelu) {
    const float gate = 0.5F * erfcf(-0.70710678F * x);
    return {x * gate, gate + x * 0.39894228F * expf(-0.5F * x * x)};
  }
  // GELU's (1 + tanh(u)) / 2 is sigmoid(2u), so GeluTanh, Silu and Sigmoid all use a sigmoid of a cubic.
  const float linear = kind == ActivationKind::GeluTanh ? 2 * 0.79788456F : 1;
  const float cubic = kind == ActivationKind::GeluTanh ? linear * 0.044715F : 0;
  const float gate = sigmoid(x * (linear + cubic * x * x));
  const float slope = (gate - gate * gate) * (linear + 3 * cubic * x * x);
  return kind == ActivationKind::Sigmoid ? Activated{gate, slope} : Activated{x * gate, gate + x * slope};
}

}  // namespace

void run(Queue& queue, const kernel::Fill& op) {
  Tensor tensor = op.out;
  flatten_if_possible(tensor);
  const View out(tensor);
  const float value = op.value;
  for_places(queue, tensor.rows(), tensor.columns(), [=] __device__(Place place) {
    if (out.holds_sums()) return out.store_sums(place, each_sum([&] { return value; }));
    out.store(place, each([&] { return value; }));
  });
}

void run(Queue& queue, const kernel::Copy& op) {
  kernel::Copy flat = op;
  flatten_if_possible(flat.out, flat.in);
  if (op.in.dtype() == DType::Float64 || op.out.dtype() == DType::Float64) return copy_sums(queue, flat);
  const View in(flat.in), out(flat.out);
  const float scale = op.scale;
  for_places(queue, flat.out.rows(), flat.out.columns(), [=] __device__(Place place) {
    out.store(place, each([&](float x) { return scale * x; }, in.load(place)));
  });
}

void run(Queue& queue, const kernel::Add& op) {
  kernel::Add flat = op;
  flatten_if_possible(flat.out, flat.a, flat.b);
  if (op.out.dtype() == DType::Float64) return add_sums(queue, flat);
  const View a(flat.a), b(flat.b), out(flat.out);
  const float factor = op.b_factor;
  for_places(queue, flat.out.rows(), flat.out.columns(), [=] __device__(Place place) {
    out.store(place, each([&](float x, float y) { return x + factor * y; }, a.load(place), b.load(place)));
  });
}

void run(Queue& queue, const kernel::Multiply& op) {
  kernel::Multiply flat = op;
  flatten_if_possible(flat.out, flat.a, flat.b);
  const View a(flat.a), b(flat.b), out(flat.out);
  for_places(queue, flat.out.rows(), flat.out.columns(),
             [=] __device__(Place place) { out.store(place, each(Times(), a.load(place), b.load(place))); });
}

void run(Queue& queue, const kernel::ScaleRows& op) {
  const View in(op.in), factors(op.factors), out(op.out), addend(op.addend);
  for_places(queue, op.out.rows(), op.out.columns(), [=] __device__(Place place) {
    const float factor = factors.at<float>(place.row);
    out.store(place, each([&](float x, float y) { return factor * x + y; }, in.load(place),
                          addend ? addend.load(place) : Pack{}));
  });
}

void run(Queue& queue, const kernel::SoftCap& op) {
  const View values(op.values);
  const float cap = op.cap;
  for_places(queue, op.values.rows(), op.values.columns(), [=] __device__(Place place) {
    values.store(place, each([&](float x) { return cap * tanhf(x / cap); }, values.load(place)));
  });
}

void run(Queue& queue, const kernel::Convolve& op) {
  const View in(op.in), taps(op.taps), reach(op.reach), out(op.out);
  const int64_t count = op.taps.rows(), direction = op.direction;
  for_places(queue, op.out.rows(), op.out.columns(), [=] __device__(Place place) {
    Pack sums{};
    for (int64_t tap = 0; tap < count && tap <= reach.at<int32_t>(place.row); ++tap) {
      sums = each([](float sum, float weight, float x) { return sum + weight * x; }, sums,
                  taps.load(place.in_row(tap)), in.load(place.in_row(place.row + tap * direction)));
    }
    out.store(place, sums);
  });
}

void run(Queue& queue, const kernel::InverseRoot& op) {
  const View values(as_row(op.values));
  const float epsilon = op.epsilon;
  for_places(queue, 1, op.values.size(), [=] __device__(Place place) {
    values.store(place, each([&](float x) { return x + epsilon == 0 ? 0 : 1 / sqrtf(x + epsilon); },
                             values.load(place)));
  });
}

// ClampedPairs of one gate and its u, with the slope by each.
struct ActivatedPair {
  float value, by_gate, by_up;
};

BRAID_DEVICE ActivatedPair activated_pair(float gate, float up) {
  const float g = gate > kPairLimit ? kPairLimit : gate, weight = sigmoid(kPairSharpness * g);
  const bool is_clamped = fabsf(up) > kPairLimit;
  const float shifted = (is_clamped ? copysignf(kPairLimit, up) : up) + 1;
  return {shifted * g * weight,
          gate > kPairLimit ? 0 : shifted * weight * (1 + kPairSharpness * g * (1 - weight)),
          is_clamped ? 0 : g * weight};
}

// The pairs behind the first or the second half of a place's outputs.
BRAID_DEVICE Place pairs_of(Place place, int half) {
  return place_in(place.row, 2 * place.column + int64_t{half} * kPack, 2 * (place.column + place.count));
}

void activate_pairs(Queue& queue, const kernel::Activation& op) {
  const View in(op.in), out(op.out);
  for_places(queue, op.out.rows(), op.out.columns(), [=] __device__(Place place) {
    Pack values{};
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (pairs_of(place, half).count <= 0) break;
      const Pack pairs = in.load(pairs_of(place, half));
#pragma unroll
      for (int i = 0; i < kPack; i += 2)
        values.at[(half * kPack + i) / 2] = activated_pair(pairs.at[i], pairs.at[i + 1]).value;
    }
    out.store(place, values);
  });
}

void activate_pairs_backward(Queue& queue, const kernel::ActivationBackward& op) {
  const View in(op.in), out_gradient(op.out_gradient), in_gradient(op.in_gradient);
  for_places(queue, op.in.rows(), op.out_gradient.columns(), [=] __device__(Place place) {
    const Pack gradient = out_gradient.load(place);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (pairs_of(place, half).count <= 0) break;
      Pack pairs = in.load(pairs_of(place, half));
#pragma unroll
      for (int i = 0; i < kPack; i += 2) {
        const ActivatedPair pair = activated_pair(pairs.at[i], pairs.at[i + 1]);
        pairs.at[i] = pair.by_gate * gradient.at[(half * kPack + i) / 2];
        pairs.at[i + 1] = pair.by_up * gradient.at[(half * kPack + i) / 2];
      }
      in_gradient.store(pairs_of(place, half), pairs);
    }
  });
}

void run(Queue& queue, const kernel::Activation& op) {
  if (op.kind == ActivationKind::ClampedPairs) return activate_pairs(queue, op);
  const View in(op.in), out(op.out);
  const ActivationKind kind = op.kind;
  const int64_t up = op.in.columns() - op.out.columns();  // the first `up` column; 0 if not gated
  for_places(queue, op.out.rows(), op.out.columns(), [=] __device__(Place place) {
    const Pack values = each([&](float x) { return activated(kind, x).value; }, in.load(place));
    out.store(place, up > 0 ? each(Times(), values, in.load(place.shifted(up))) : values);
  });
}

void run(Queue& queue, const kernel::ActivationBackward& op) {
  if (op.kind == ActivationKind::ClampedPairs) return activate_pairs_backward(queue, op);
  const View in(op.in), out_gradient(op.out_gradient), in_gradient(op.in_gradient);
  const ActivationKind kind = op.kind;
  const int64_t up = op.in.columns() - op.out_gradient.columns();
  for_places(queue, op.in.rows(), op.out_gradient.columns(), [=] __device__(Place place) {
    const Pack x = in.load(place);
    const Pack gradient = out_gradient.load(place);
    const Pack sloped =
        each([&](float value, float g) { return activated(kind, value).slope * g; }, x, gradient);
    if (up == 0) return in_gradient.store(place, sloped);
    in_gradient.store(place, each(Times(), sloped, in.load(place.shifted(up))));
    in_gradient.store(
        place.shifted(up),
        each([&](float value, float g) { return activated(kind, value).value * g; }, x, gradient));
  });
}

// The thread of a pair's first feature writes both features. A place must not straddle the halves of a head.
void run(Queue& queue, const kernel::Rotate& op) {
  const View in(op.in), out(op.out), table(op.table), positions(op.positions);
  const int64_t pairs = op.table.columns() / 2;
  const int64_t head_size = op.head_size;
  const int64_t turned = op.heads * head_size;
  const float direction = op.inverse ? -1 : 1;
  const bool interleaved = op.interleaved;
  const int64_t to_partner = interleaved ? 1 : pairs;
  for_places(
      queue, op.in.rows(), op.in.columns(),
      [=] __device__(Place place) {
        const int64_t feature = place.column % head_size;
        if (place.column >= turned || feature >= 2 * pairs) return out.store(place, in.load(place));
        if (interleaved ? feature % 2 == 1 : feature >= pairs) return;
        const Place angles{positions.at<int32_t>(place.row), interleaved ? feature / 2 : feature,
                           place.count};
        const Pack x = in.load(place), y = in.load(place.shifted(to_partner));
        const Pack cosines = table.load(angles), sines = table.load(angles.shifted(pairs));
        const auto turn = [&](float sign, const Pack& own, const Pack& other) {
          return each(
              [&](float a, float b, float cosine, float sine) { return a * cosine + sign * b * sine; }, own,
              other, cosines, sines);
        };
        out.store(place, turn(-direction, x, y));
        out.store(place.shifted(to_partner), turn(direction, y, x));
      },
      to_partner % kPack == 0 && head_size % kPack == 0 ? kPack : 1);
}

void run(Queue& queue, const kernel::Dropout& op) {
  const View in(op.in), out(op.out), keys(op.keys);
  const MaskView of_all(op.mask);
  const int64_t first = op.mask.first;
  for_places(queue, op.in.rows(), op.in.columns(), [=] __device__(Place place) {
    MaskView mask = of_all;
    if (keys) mask.set_key(kernel::Dropout::key_in(&keys.at<int32_t>(place.row)));
    out.store(place, each(Times(), in.load(place), mask.factors(place.row, 0, first + place.column)));
  });
}

}  // namespace braid::cuda
