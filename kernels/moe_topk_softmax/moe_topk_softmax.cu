// Softmax over each row of router logits, and the k largest of each row.
//
// A group of 32 lanes takes a row, and each lane holds consecutive experts. A lane sorts its own logits once,
// so each of the k rounds compares only the lanes' heads. The sort moves no ids, which would more than double
// its cost: the k winners' are looked up afterwards. Ties go to the lower lane and then to the lower slot,
// which is to the lower id.
#include <limits.h>
#include <math.h>

#include "../common/elements.cuh"
#include "../common/lanes.cuh"
#include "../common/launch.cuh"

// As _PROBLEM in __init__.py. Strides count elements.
struct TopkProblem {
  const void* logits;
  ElementType type;
  int32_t rows, experts, k;
  bool renormalize;
  int64_t row_stride, expert_stride;
  float* weights;
  int32_t* ids;
  int32_t* source_rows;
  // Null, or a flag for each row.
  const uint8_t* padding;
};

// Named, because an anonymous namespace ties the PTX to the folder of the build.
namespace topk {

constexpr int kThreads = 128;
// Rounds past k are harmless, and cheaper than a branch after each.
constexpr int kRoundsPerTest = 8;
constexpr int kRowsPerBlock = kThreads / kGroupLanes;
constexpr int kVector = 4;

// Below the key of -inf, so a lane that has run out never wins.
constexpr int kExhausted = INT_MIN;

// An integer that orders as the logit does. NaN counts as -inf, and the two zeros are equal.
__device__ __forceinline__ int key_of(float logit) {
  const int bits = __float_as_int(fmaxf(logit, -INFINITY));
  return bits < 0 ? INT_MIN - bits : bits;
}

__device__ __forceinline__ float logit_of(int key) { return __int_as_float(key < 0 ? INT_MIN - key : key); }

// __expf spends three more instructions on results below 2^-126, which no weight needs.
__device__ __forceinline__ float quick_exp(float value) {
#ifdef __NVCC__
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(value) : "f"(value * static_cast<float>(M_LOG2E)));
  return value;
#else
  return __expf(value);
#endif
}

// Slots past the last expert keep -inf. They lose every tie, having the highest ids, and k never exceeds the
// number of experts.
template <int kSlots, bool kVectors>
__device__ __forceinline__ void load_logits(const TopkProblem& problem, uint32_t row, float (&logits)[kSlots]) {
  const int first = group_lane() * kSlots;
  const int present = problem.experts - first;
  if constexpr (!kVectors) {
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      const int64_t expert = slot < present ? first + slot : 0;
      const Element logit(problem.logits, problem.type, row * problem.row_stride + expert * problem.expert_stride);
      logits[slot] = slot < present ? logit.value() : -INFINITY;
    }
  } else if (problem.type == kFloat32) {
    const float* source = static_cast<const float*>(problem.logits) + row * problem.row_stride + first;
#pragma unroll
    for (int slot = 0; slot < kSlots; slot += kVector) {
      float4 four = {-INFINITY, -INFINITY, -INFINITY, -INFINITY};
      if (slot < present) four = __ldg(reinterpret_cast<const float4*>(source + slot));
      logits[slot] = four.x, logits[slot + 1] = four.y, logits[slot + 2] = four.z, logits[slot + 3] = four.w;
    }
  } else {
    const uint16_t* source = static_cast<const uint16_t*>(problem.logits) + row * problem.row_stride + first;
    const uint32_t two_minus_infinities = problem.type == kFloat16 ? 0xfc00fc00 : 0xff80ff80;
    uint32_t pairs[kSlots / 2];
#pragma unroll
    for (int slot = 0; slot < kSlots; slot += kVector) {
      uint2 four = {two_minus_infinities, two_minus_infinities};
      if (slot < present) four = __ldg(reinterpret_cast<const uint2*>(source + slot));
      pairs[slot / 2] = four.x, pairs[slot / 2 + 1] = four.y;
    }
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      const uint16_t bits = pairs[slot / 2] >> (slot % 2 * 16);
      logits[slot] = problem.type == kFloat16 ? from_float16(bits) : from_bfloat16(bits);
    }
  }
}

// Batcher's odd-even merge of two sorted halves, over every kStep-th key from kFirst.
template <int kFirst, int kCount, int kStep>
__device__ __forceinline__ void merge_descending(int* keys) {
  constexpr bool kLastPair = 2 * kStep >= kCount;
  if constexpr (!kLastPair) {
    merge_descending<kFirst, kCount, 2 * kStep>(keys);
    merge_descending<kFirst + kStep, kCount, 2 * kStep>(keys);
  }
#pragma unroll
  for (int offset = kLastPair ? 0 : kStep; offset + kStep < kCount; offset += 2 * kStep) {
    const int one = keys[kFirst + offset], other = keys[kFirst + offset + kStep];
    keys[kFirst + offset] = max(one, other);
    keys[kFirst + offset + kStep] = min(one, other);
  }
}

template <int kFirst, int kCount>
__device__ __forceinline__ void sort_descending(int* keys) {
  if constexpr (kCount > 1) {
    sort_descending<kFirst, kCount / 2>(keys);
    sort_descending<kFirst + kCount / 2, kCount / 2>(keys);
    merge_descending<kFirst, kCount, 1>(keys);
  }
}

// The slot that holds `key` in lane `owner`, after `skipped` others that hold it too.
template <int kSlots>
__device__ __forceinline__ int find_slot(const int (&keys)[kSlots], int owner, int key, int skipped) {
  uint32_t holders = 0;
#pragma unroll
  for (int slot = 0; slot < kSlots; ++slot) {
    if (group_read(keys[slot], owner) == key) holders |= 1u << slot;
  }
#pragma unroll 1
  for (; skipped > 0; --skipped) holders &= holders - 1;
  return __ffs(holders) - 1;
}

template <int kSlots, bool kVectors>
__global__ void __launch_bounds__(kThreads) topk_softmax(const TopkProblem problem) {
  // Each thread's keys in descending order, kThreads apart: registers cannot be indexed at run time.
  __shared__ int queues[(kSlots + 2) * kThreads];
  // For each row and round, the byte offset in `queues` of the key that won.
  __shared__ uint32_t picks[kRowsPerBlock][kGroupLanes];

  // Groups past the last row repeat it and store nothing, since every thread must reach every shuffle.
  const uint32_t group = threadIdx.x / kGroupLanes, rows = problem.rows;
  const uint32_t wanted_row = blockIdx.x * kRowsPerBlock + group;
  const uint32_t row = min(wanted_row, rows - 1);
  const int k = problem.k;

  await_earlier_kernels();
  const bool is_padding = problem.padding && problem.padding[row];
  float logits[kSlots];
  load_logits<kSlots, kVectors>(problem, row, logits);

  int keys[kSlots], sorted[kSlots + 2];
#pragma unroll
  for (int slot = 0; slot < kSlots; ++slot) sorted[slot] = keys[slot] = key_of(logits[slot]);
  sort_descending<0, kSlots>(sorted);
  sorted[kSlots] = sorted[kSlots + 1] = kExhausted;
#pragma unroll
  for (int place = 0; place < kSlots + 2; ++place) queues[place * kThreads + threadIdx.x] = sorted[place];

  const float largest = logit_of(group_max(sorted[0]));
  float total = 0;
#pragma unroll
  for (int slot = 0; slot < kSlots; ++slot) total += quick_exp(logits[slot] - largest);
  total = group_sum(total);

  // The key after the head waits in a register, so that no round waits for shared memory.
  constexpr uint32_t kPlaceBytes = kThreads * sizeof(int);
  const auto queued = [](uint32_t offset) { return *reinterpret_cast<int*>(reinterpret_cast<char*>(queues) + offset); };
  int head = sorted[0], next = sorted[1];
  uint32_t cursor = threadIdx.x * sizeof(int);
  uint32_t* next_picks = picks[group];
  int rounds_left = k;
#pragma unroll 1
  do {
#pragma unroll
    for (int round = 0; round < kRoundsPerTest; ++round) {
      if (first_in_group(head == group_max(head))) {
        next_picks[round] = cursor;
        head = next;
        next = queued(cursor + 2 * kPlaceBytes);
        cursor += kPlaceBytes;
      }
    }
    next_picks += kRoundsPerTest;
  } while ((rounds_left -= kRoundsPerTest) > 0);
  __syncwarp();

  // From here on, lane j finishes the row's j-th choice.
  const bool chosen = group_lane() < k;
  const uint32_t pick = picks[group][chosen ? group_lane() : 0];
  const int key = queued(pick), owner = pick / sizeof(int) % kGroupLanes;
  int equals_before = 0;
#pragma unroll 1
  for (int earlier = pick - kPlaceBytes; earlier >= 0 && queued(earlier) == key; earlier -= kPlaceBytes) {
    ++equals_before;
  }
  const int id = owner * kSlots + find_slot(keys, owner, key, equals_before);

  const float weight = quick_exp(logit_of(key) - largest);
  if (problem.renormalize) {
    const float kept = group_sum(chosen ? weight : 0);
    // A NaN among the logits shows in the weights, as in torch, even though it was not chosen.
    if (total == total) total = kept;
  }
  if (chosen && wanted_row == row) {
    const uint32_t output = row * k + group_lane();
    problem.weights[output] = __fdividef(weight, total);
    problem.ids[output] = is_padding ? -1 : id;
    problem.source_rows[output] = group_lane() * rows + row;
  }
}

using Kernel = void (*)(TopkProblem);

inline bool allows_vector_loads(const TopkProblem& problem) {
  return problem.expert_stride == 1 && problem.experts % kVector == 0 && problem.row_stride % kVector == 0 &&
         is_aligned(problem.logits, kVector * element_bytes(problem.type));
}

inline Kernel choose_kernel(const TopkProblem& problem) {
  const int64_t slots = divide_up(problem.experts, kGroupLanes);
  if (allows_vector_loads(problem)) {
    if (slots <= 4) return topk_softmax<4, true>;
    if (slots <= 8) return topk_softmax<8, true>;
    return slots <= 16 ? topk_softmax<16, true> : topk_softmax<32, true>;
  }
  return slots <= 8 ? topk_softmax<8, false> : topk_softmax<32, false>;
}

}  // namespace topk

// __init__.py has checked the sizes: rows >= 1, experts <= 1024, 1 <= k <= min(32, experts), rows * k < 2^31.
EXPORT const char* moe_topk_softmax(const TopkProblem* problem, cudaStream_t stream) {
  const dim3 blocks(divide_up(problem->rows, topk::kRowsPerBlock));
  return launch(topk::choose_kernel(*problem), blocks, topk::kThreads, stream, *problem);
}
