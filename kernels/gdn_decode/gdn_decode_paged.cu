// The step of gdn_decode.cu as a server needs it: each sequence's state lies in a slot of a pool, transposed
// to V x K, and the gates are computed here:
//
//   g = -exp(A_log) * softplus(a + dt_bias);  beta = sigmoid(b)
//
// Every sum over K then runs along a row in memory, so a few neighbouring lanes hold a row and finish it alone.
#include <math.h>

#include "../common/elements.cuh"
#include "../common/lanes.cuh"
#include "../common/launch.cuh"

// A matrix with one row for each sequence. Vectors have a stride of 0.
struct Rows {
  const void* data;
  ElementType type;
  int64_t stride;
};

// As _PROBLEM in paged.py. Strides count elements.
struct PagedProblem {
  int32_t batch, key_heads, value_heads, key_size, value_size, normalize;
  float scale;
  ElementType pool_type;
  void* pool;
  int64_t slot_count, slot_stride;
  const int32_t* slots;
  int64_t slots_stride;
  // Contiguous, with the type of qkv.
  void* out;
  Rows qkv, a, b, a_log, dt_bias;
};

// Named, because an anonymous namespace ties the PTX to the folder of the build.
namespace gdn_paged {

constexpr int kFewestThreads = 128;
constexpr int kRowLanes = 8;
// As in transformers and FLA.
constexpr float kNormEpsilon = 1e-6f;
// The bound of the overlay gdn-stability, which gives the reason.
constexpr float kLargestALog = 80;

// A thread takes twice as many rows of 16-bit items, so that it has as many bytes in flight.
constexpr int kFloat32Rows = 2;
__host__ __device__ constexpr int rows_per_thread(ElementType type) { return kFloat32Rows * (type == kFloat32 ? 1 : 2); }

// Each thread stages one item of q and k.
__host__ __device__ constexpr int threads_for(int max_keys) { return max_keys < kFewestThreads ? kFewestThreads : max_keys; }

// What one access moves.
template <ElementType kType>
struct alignas(16) Chunk {
  static constexpr int kItems = kType == kFloat32 ? 4 : 8;
  uint32_t words[4];

  __device__ __forceinline__ float get(int item) const {
    if constexpr (kType == kFloat32) {
      return __uint_as_float(words[item]);
    } else {
      const uint16_t bits = words[item / 2] >> (item % 2 * 16);
      return kType == kFloat16 ? from_float16(bits) : from_bfloat16(bits);
    }
  }

  // Sets an even item and the one after it.
  __device__ __forceinline__ void set_pair(int item, float first, float second) {
    if constexpr (kType == kFloat32) {
      words[item] = __float_as_uint(first), words[item + 1] = __float_as_uint(second);
    } else if constexpr (kType == kFloat16) {
      words[item / 2] = to_float16(first) | uint32_t{to_float16(second)} << 16;
    } else {
#if defined(__NVCC__) && __CUDA_ARCH__ >= 800
      asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(words[item / 2]) : "f"(second), "f"(first));
#else
      words[item / 2] = to_bfloat16(first) | uint32_t{to_bfloat16(second)} << 16;
#endif
    }
  }
};

__device__ __forceinline__ Element fetch(const Rows& rows, uint32_t sequence, uint32_t item) {
  return Element(rows.data, rows.type, sequence * rows.stride + item);
}

__device__ __forceinline__ float row_sum(float value) {
#pragma unroll
  for (int distance = kRowLanes / 2; distance >= 1; distance /= 2) {
    value += __shfl_xor_sync(kEveryLane, value, distance, kGroupLanes);
  }
  return value;
}

// The grid is tiles x value heads x sequences.
template <int kMaxKeys, ElementType kType>
__global__ void __launch_bounds__(threads_for(kMaxKeys)) decode(const PagedProblem problem) {
  constexpr int kItems = Chunk<kType>::kItems, kPasses = kMaxKeys / (kItems * kRowLanes);
  constexpr int kRows = rows_per_thread(kType), kThreads = threads_for(kMaxKeys);
  __shared__ Chunk<kFloat32> staged_q[kThreads / 4], staged_k[kThreads / 4];
  __shared__ float shared_decay, shared_beta;

  const int thread = threadIdx.x, key_size = problem.key_size, value_size = problem.value_size;
  const uint32_t sequence = blockIdx.z, head = blockIdx.y, key_heads = problem.key_heads;
  const int row_lane = thread % kRowLanes, first_row = (blockIdx.x * kThreads + thread) / kRowLanes * kRows;

  await_earlier_kernels();
  // The state's address waits for the slot, so the token's loads are issued in the meantime.
  const int64_t slot = problem.slots[sequence * problem.slots_stride];
  Element q, k, v[kRows], a, b, a_log, dt_bias;
#pragma unroll
  for (int row = 0; row < kRows; ++row) {
    const uint32_t item = head * value_size + min(first_row + row, value_size - 1);
    v[row] = fetch(problem.qkv, sequence, 2 * key_heads * key_size + item);
  }
  if (thread < key_size) {
    const uint32_t item = head * key_heads / problem.value_heads * key_size + thread;
    q = fetch(problem.qkv, sequence, item), k = fetch(problem.qkv, sequence, key_heads * key_size + item);
  }
  if (thread == kThreads - 1) {
    a = fetch(problem.a, sequence, head), b = fetch(problem.b, sequence, head);
    a_log = fetch(problem.a_log, 0, head), dt_bias = fetch(problem.dt_bias, 0, head);
  }

  const bool has_slot = slot > 0 && slot < problem.slot_count;
  const int64_t head_row = int64_t{head} * value_size + first_row;
  const uint64_t first_item = (has_slot ? slot : 0) * problem.slot_stride + head_row * key_size;
  Chunk<kType>* const chunks = static_cast<Chunk<kType>*>(problem.pool) + first_item / kItems + row_lane;
  const int row_chunks = key_size / kItems;
  const auto present = [&](int row, int pass) {
    return has_slot && first_row + row < value_size && pass * kRowLanes + row_lane < row_chunks;
  };
  Chunk<kType> state[kRows][kPasses] = {};
#pragma unroll
  for (int row = 0; row < kRows; ++row) {
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      if (present(row, pass)) state[row][pass] = chunks[row * row_chunks + pass * kRowLanes];
    }
  }

  staged_q[thread / 4].words[thread % 4] = __float_as_uint(q.value());
  staged_k[thread / 4].words[thread % 4] = __float_as_uint(k.value());
  if (thread == kThreads - 1) {
    const float x = a.value() + dt_bias.value(), softplus = fmaxf(x, 0) + log1pf(expf(-fabsf(x)));
    // Not fminf, which would hide a NaN.
    shared_decay = expf(-expf(a_log.value() > kLargestALog ? kLargestALog : a_log.value()) * softplus);
    shared_beta = 1 / (1 + expf(-b.value()));
  }
  __syncthreads();

  float keys[kPasses][kItems], k_state[kRows] = {}, q_state[kRows] = {}, qq = 0, kk = 0, qk = 0;
#pragma unroll
  for (int pass = 0; pass < kPasses; ++pass) {
#pragma unroll
    for (int first = 0; first < kItems; first += 4) {
      const int staged = ((pass * kRowLanes + row_lane) * kItems + first) / 4;
      const Chunk<kFloat32> four_q = staged_q[staged], four_k = staged_k[staged];
#pragma unroll
      for (int item = 0; item < 4; ++item) {
        const float query = four_q.get(item), key = four_k.get(item);
        keys[pass][first + item] = key;
        qq += query * query, kk += key * key, qk += query * key;
#pragma unroll
        for (int row = 0; row < kRows; ++row) {
          const float old = state[row][pass].get(first + item);
          k_state[row] += key * old, q_state[row] += query * old;
        }
      }
    }
  }
  qq = row_sum(qq), kk = row_sum(kk), qk = row_sum(qk);
  const float k_scale = problem.normalize ? rsqrtf(kk + kNormEpsilon) : 1;
  const float q_scale = (problem.normalize ? rsqrtf(qq + kNormEpsilon) : 1) * problem.scale;
  const float decay = shared_decay, beta = shared_beta;

#pragma unroll
  for (int row = 0; row < kRows; ++row) {
    // This carries k's scale, so that it multiplies k as it was given.
    const float delta = k_scale * beta * (v[row].value() - k_scale * decay * row_sum(k_state[row]));
    const float out = q_scale * (decay * row_sum(q_state[row]) + qk * delta);
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      const auto updated = [&](int item) { return decay * state[row][pass].get(item) + keys[pass][item] * delta; };
      Chunk<kType> next;
#pragma unroll
      for (int item = 0; item < kItems; item += 2) next.set_pair(item, updated(item), updated(item + 1));
      if (present(row, pass)) chunks[row * row_chunks + pass * kRowLanes] = next;
    }
    if (row_lane == 0 && first_row + row < value_size) {
      const int64_t index = int64_t{sequence} * problem.value_heads * value_size + head_row + row;
      store_element(problem.out, problem.qkv.type, index, has_slot ? out : 0);
    }
  }
}

using Kernel = void (*)(PagedProblem);

template <int kMaxKeys>
inline Kernel kernel_for(ElementType type) {
  if (type == kFloat32) return decode<kMaxKeys, kFloat32>;
  return type == kFloat16 ? decode<kMaxKeys, kFloat16> : decode<kMaxKeys, kBfloat16>;
}

}  // namespace gdn_paged

// paged.py has checked that no size is 0, that K <= 256, that the grid fits, and that rows start at 16 bytes.
EXPORT const char* gdn_decode_paged(const PagedProblem* problem, cudaStream_t stream) {
  using namespace gdn_paged;
  const ElementType type = problem->pool_type;
  const bool is_short = problem->key_size <= 128;
  const int threads = threads_for(is_short ? 128 : 256);
  const int tiles = divide_up(problem->value_size, threads / kRowLanes * rows_per_thread(type));
  const dim3 blocks(tiles, problem->value_heads, problem->batch);
  return launch(is_short ? kernel_for<128>(type) : kernel_for<256>(type), blocks, threads, stream, *problem);
}
