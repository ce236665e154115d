# Written by `invoke pin --variant=cpu`. Do not edit.
format: 1
variant: cpu
base:
  recipe: cpu
  hash: 581e47aa8a8b7025caf8935c87acacfa64f2e71be5e48315bdd00add5d02db5f
requirements:
  accelerate==1.16.0: 5e0ac6c67285dda2c31f597c259af9b22b8a2eb47db8807e1d3e78ba254e5694
  uvicorn==0.58.0: ac26e5278165c576687e7ffda88a84312f0882c1f36b2d86c8c6859cd898eebc
overlays:
- name: gdn-stability
  edits:
  - id: a-log-cap
    file: transformers/models/olmo_hybrid/modeling_olmo_hybrid.py
    state: applied
    matches: 1
  - id: a-log-cap
    file: transformers/models/qwen3_5/modeling_qwen3_5.py
    state: applied
    matches: 1
  - id: a-log-cap
    file: transformers/models/qwen3_5_moe/modeling_qwen3_5_moe.py
    state: applied
    matches: 1
  - id: a-log-cap
    file: transformers/models/qwen3_next/modeling_qwen3_next.py
    state: applied
    matches: 1
  - id: a-log-cap
    file: transformers/models/qwen4_exp/modeling_qwen4_exp.py
    state: applied
    matches: 1
  - id: g-floor
    file: transformers/models/olmo_hybrid/modeling_olmo_hybrid.py
    state: applied
    matches: 1
  - id: g-floor
    file: transformers/models/qwen3_5/modeling_qwen3_5.py
    state: applied
    matches: 1
  - id: g-floor
    file: transformers/models/qwen3_5_moe/modeling_qwen3_5_moe.py
    state: applied
    matches: 1
  - id: g-floor
    file: transformers/models/qwen3_next/modeling_qwen3_next.py
    state: applied
    matches: 1
  - id: g-floor
    file: transformers/models/qwen4_exp/modeling_qwen4_exp.py
    state: applied
    matches: 1
  files:
  - path: transformers/models/lara_mini/modeling_lara_mini.py
    before: null
    after: null
  - path: transformers/models/olmo_hybrid/modeling_olmo_hybrid.py
    before: 4651fcdd5c94aff3af82e72dcfe56c88dd1315dc99716fe9492b5d1d7ed168b2
    after: 9b96086660f0a88af5da98a184c971eba20a5fc9f97519f675c09abcb9cd7dc7
  - path: transformers/models/qwen3_5/modeling_qwen3_5.py
    before: b4b17fe08d8d54da34a0fce78639666279ae7fd0a9e4ec06fce6602774707ca3
    after: fffebb09f9687ed984a2feefc6944167bbf73329c4249c2056c1a2c560656f15
  - path: transformers/models/qwen3_5_moe/modeling_qwen3_5_moe.py
    before: 5d6a6d8ee858c992c939bd1069d0396025db551420e4c1acd3479ce691f9c4f5
    after: 96f48aeaa46178005e15ca4a69028e4e74a885c05d2cc26de48974a2eb111adf
  - path: transformers/models/qwen3_next/modeling_qwen3_next.py
    before: 2b21d113df17596e065d0b71e5d232e48b2781e185fca6e7079f3f423344f8cc
    after: d30794348025bf60457f3332f3117973680a3a76847658bdde5957c56a112cbd
  - path: transformers/models/qwen4/modeling_qwen4.py
    before: null
    after: null
  - path: transformers/models/qwen4_exp/modeling_qwen4_exp.py
    before: baa79cf3fd27789f159e028ba842459ba4e459e3112bf15e773e6a4d73dc2030
    after: d0248dd3aebf57cdf36318a80563d275eeae63696498137fb254a69b4bc87df2
  - path: transformers/models/qwen4_moe/modeling_qwen4_moe.py
    before: null
    after: null
- name: prefill-trace
  enabled: false
  diagnostic: true
  edits:
  - id: helper
    file: vllm/v1/worker/gpu/dsv41_prefill_trace.py
    state: applied
    matches: 1
  - id: import
    file: vllm/v1/worker/gpu/model_runner.py
    state: applied
    matches: 1
  - id: import
    file: vllm/models/deepseek_v41/nvidia/flashinfer_sparse.py
    state: applied
    matches: 1
  - id: import
    file: vllm/model_executor/layers/sparse_attn_indexer.py
    state: applied
    matches: 1
  - id: import
    file: vllm/v1/attention/backends/mla/indexer.py
    state: applied
    matches: 1
  - id: import
    file: vllm/distributed/parallel_state.py
    state: applied
    matches: 1
  - id: execute-model
    file: vllm/v1/worker/gpu/model_runner.py
    state: applied
    matches: 1
  - id: begin-step
    file: vllm/v1/worker/gpu/model_runner.py
    state: applied
    matches: 1
  - id: chunk-plan
    file: vllm/v1/attention/backends/mla/indexer.py
    state: applied
    matches: 1
  - id: all-reduce
    file: vllm/distributed/parallel_state.py
    state: applied
    matches: 1
  - id: all-gather
    file: vllm/distributed/parallel_state.py
    state: applied
    matches: 1
  - id: reduce-scatter
    file: vllm/distributed/parallel_state.py
    state: applied
    matches: 1
  - id: all-gatherv
    file: vllm/distributed/parallel_state.py
    state: applied
    matches: 1
  - id: reduce-scatterv
    file: vllm/distributed/parallel_state.py
    state: applied
    matches: 1
  - id: metadata-prepare
    file: vllm/v1/worker/gpu/model_runner.py
    state: applied
    matches: 3
  - id: sparse-dispatch-flashinfer
    file: vllm/models/deepseek_v41/nvidia/flashinfer_sparse.py
    state: applied
    matches: 4
  - id: indexer-gather
    file: vllm/model_executor/layers/sparse_attn_indexer.py
    state: applied
    matches: 1
  - id: indexer-mqa
    file: vllm/model_executor/layers/sparse_attn_indexer.py
    state: applied
    matches: 1
  - id: indexer-topk
    file: vllm/model_executor/layers/sparse_attn_indexer.py
    state: applied
    matches: 1
  - id: metadata-indexer-chunk
    file: vllm/v1/attention/backends/mla/indexer.py
    state: applied
    matches: 1
  - id: indexer-candidate-select
    file: vllm/model_executor/layers/sparse_attn_indexer.py
    state: applied
    matches: 2
  - id: indexer-candidate-mask
    file: vllm/model_executor/layers/sparse_attn_indexer.py
    state: applied
    matches: 2
  - id: collective-indexer-exchange
    file: vllm/model_executor/layers/sparse_attn_indexer.py
    state: applied
    matches: 1
  - id: sparse-metadata-scan
    file: vllm/models/deepseek_v41/nvidia/flashinfer_sparse.py
    state: applied
    matches: 2
  files:
  - path: vllm/v1/worker/gpu/dsv41_prefill_trace.py
    before: null
    after: 0e0cb8838ce16068cea0adb3a04fa8ed844969fe5dc39119a5f72e675e26e3c4
    imports:
    - atexit
    - collections:deque
    - collections.abc:Callable
    - collections.abc:Iterable
    - functools
    - hashlib
    - itertools
    - json
    - logging
    - multiprocessing.util
    - os
    - secrets
    - threading
    - time
    - torch
    - typing:Any
    - typing:TypeVar
    - typing:cast
  - path: vllm/v1/worker/gpu/model_runner.py
    before: 9145e2601f9e93db5e6c7e648c6741cff55f2a49f046800f79311e4977550121
    after: 3e967ec4f02de0e13687c880d0e67b9975898a312672dfa585caa00ce2929c1b
    imports:
    - vllm.v1.worker.gpu:dsv41_prefill_trace
    - vllm.v1.worker.gpu:dsv41_prefill_trace.begin_step
    - vllm.v1.worker.gpu:dsv41_prefill_trace.span
    - vllm.v1.worker.gpu:dsv41_prefill_trace.step
  - path: vllm/models/deepseek_v41/nvidia/flashinfer_sparse.py
    before: 7926b4e3fa44fe0fc1ed3f93f0f292b4f56fa2103cf93c30a94d93958f84d682
    after: bc6163643cc13595141c88c42bd506e4bbb2f31da0fb7b96576ba4a995825fe6
    imports:
    - vllm.v1.worker.gpu:dsv41_prefill_trace
    - vllm.v1.worker.gpu:dsv41_prefill_trace.span
  - path: vllm/model_executor/layers/sparse_attn_indexer.py
    before: c566121e5727db57241d86fa78c9113d5c032dcba601605fbe60d81bdea5a480
    after: b073c5ed2d83167a4d8cdcbed052bb0426e266d61f4d8f85e92f2aba68e9c5c9
    imports:
    - vllm.v1.worker.gpu:dsv41_prefill_trace
    - vllm.v1.worker.gpu:dsv41_prefill_trace.span
  - path: vllm/v1/attention/backends/mla/indexer.py
    before: 6457fb5a755ca53addce7731cb56770493371ad9f3728251e7ff33515b67965c
    after: 4ea54e1884590a96eb99578eea3fd6ad951b2f479cda70d9850bb71f7125e036
    imports:
    - vllm.v1.worker.gpu:dsv41_prefill_trace
    - vllm.v1.worker.gpu:dsv41_prefill_trace.chunk_plan
    - vllm.v1.worker.gpu:dsv41_prefill_trace.span
  - path: vllm/distributed/parallel_state.py
    before: c40796553e6797ce3e10d116ad58a30ce52a95156f4c393a4d11758c15fd1f1f
    after: e63457b3eb4720d0fa54338bd3bdd0d49ada7a2649613ea001442155ed0dcb2c
    imports:
    - vllm.v1.worker.gpu:dsv41_prefill_trace
    - vllm.v1.worker.gpu:dsv41_prefill_trace.method
locations:
  transformers/models/lara_mini/modeling_lara_mini.py:
  - /usr/local/lib/python3.11/dist-packages/transformers/models/lara_mini/modeling_lara_mini.py
  transformers/models/olmo_hybrid/modeling_olmo_hybrid.py:
  - /usr/local/lib/python3.11/dist-packages/transformers/models/olmo_hybrid/modeling_olmo_hybrid.py
  transformers/models/qwen3_5/modeling_qwen3_5.py:
  - /usr/local/lib/python3.11/dist-packages/transformers/models/qwen3_5/modeling_qwen3_5.py
  transformers/models/qwen3_5_moe/modeling_qwen3_5_moe.py:
  - /usr/local/lib/python3.11/dist-packages/transformers/models/qwen3_5_moe/modeling_qwen3_5_moe.py
  transformers/models/qwen3_next/modeling_qwen3_next.py:
  - /usr/local/lib/python3.11/dist-packages/transformers/models/qwen3_next/modeling_qwen3_next.py
  transformers/models/qwen4/modeling_qwen4.py:
  - /usr/local/lib/python3.11/dist-packages/transformers/models/qwen4/modeling_qwen4.py
  transformers/models/qwen4_exp/modeling_qwen4_exp.py:
  - /usr/local/lib/python3.11/dist-packages/transformers/models/qwen4_exp/modeling_qwen4_exp.py
  transformers/models/qwen4_moe/modeling_qwen4_moe.py:
  - /usr/local/lib/python3.11/dist-packages/transformers/models/qwen4_moe/modeling_qwen4_moe.py
  vllm/distributed/parallel_state.py:
  - /usr/local/lib/python3.11/dist-packages/vllm/distributed/parallel_state.py
  vllm/model_executor/layers/sparse_attn_indexer.py:
  - /usr/local/lib/python3.11/dist-packages/vllm/model_executor/layers/sparse_attn_indexer.py
  vllm/models/deepseek_v41/nvidia/flashinfer_sparse.py:
  - /usr/local/lib/python3.11/dist-packages/vllm/models/deepseek_v41/nvidia/flashinfer_sparse.py
  vllm/v1/attention/backends/mla/indexer.py:
  - /usr/local/lib/python3.11/dist-packages/vllm/v1/attention/backends/mla/indexer.py
  vllm/v1/worker/gpu/dsv41_prefill_trace.py:
  - /usr/local/lib/python3.11/dist-packages/vllm/v1/worker/gpu/dsv41_prefill_trace.py
  vllm/v1/worker/gpu/model_runner.py:
  - /usr/local/lib/python3.11/dist-packages/vllm/v1/worker/gpu/model_runner.py
kernels:
- name: moe_topk_softmax
  library: moe_topk_softmax_v3/libmoe_topk_softmax.so
  toolchain: nvcc-13.0
  compiler: 278e09dc630677506216a788eb80d60bfc0e47ab143a6fa3c32fb37a25194efc
  flags: 48ca83348f8c6223abd045ee053c67c95924434b5a1e0b8f1399bd6e0ad10b7c
  cxx11_abi: true
  sources:
    common/elements.cuh: 4d7659992de7e5a08be19b0dc5fe16b97a9134229bee693f3fb2970984ad70a9
    common/lanes.cuh: 3bf736a363a9b748d06ccbce1c6c2bd203464bdb551980f08054fdd0cd67f71f
    common/launch.cuh: 9126239e0dd0139964a13a7a12780f662e8af5bb6bb72a8cf7c2b7c2f7a42ba2
    moe_topk_softmax/moe_topk_softmax.cu: 6867fd279a8a2d93054880f76b07e30e0603dd8d04b87d2831f256183e7e1a9e
  python:
    moe_topk_softmax/__init__.py: 8748c0378c55571dffd1ed0820c97d571f84d3fa4aad8a1406083878f25969f3
    moe_topk_softmax/for_vllm.py: 5c82476c0f02dea8c95b53439d8c3f86b3ed063ad6b6505029849de92e9d59aa
    common/binding.py: e8d824e9f8ad3d4086172f010184cf7b6b98ba182eac416811b68bdbf47980b3
  modules:
  - name: moe_topk_softmax
    arch: sm_80
    md5: 458594505f45320cad0fed169cdca245
    sha256: 3c5448c5cec53ac17424bc6462df7fb8b4946eb3f70d4dd598cdccb13ffad31c
    tokens: 0ff97dd71d289f93e6a43614ad7605ddbb730808e3ea7dff85cbac474ebbfbe3
  - name: moe_topk_softmax
    arch: sm_90
    md5: 25db79f12bd845e8aeee45b1840d5a2d
    sha256: 412735bb6ba15d5658ab9a5f0c33f3ef26c5112c7c8342e4dfa6288924471bb9
    tokens: 8400fa29dd6e31571357d180c737456ce12521defc54f3577a7222d229e5c03f
- name: gdn_decode
  library: gdn_decode/libgdn_decode.so
  toolchain: nvcc-13.0
  compiler: 278e09dc630677506216a788eb80d60bfc0e47ab143a6fa3c32fb37a25194efc
  flags: 8547aad66c4084c5e09f6bf4db3ccbd6a130a7e4aacc8c550e0ad2ef643c86be
  cxx11_abi: true
  sources:
    common/elements.cuh: 4d7659992de7e5a08be19b0dc5fe16b97a9134229bee693f3fb2970984ad70a9
    common/lanes.cuh: 3bf736a363a9b748d06ccbce1c6c2bd203464bdb551980f08054fdd0cd67f71f
    common/launch.cuh: 9126239e0dd0139964a13a7a12780f662e8af5bb6bb72a8cf7c2b7c2f7a42ba2
    gdn_decode/gdn_decode.cu: 40a744da9e85d3565dc28adc848d509e81a49a4019223ae7ce214ce6a80bb77a
    gdn_decode/gdn_decode_paged.cu: ef9db818887315f500d0639fad3571e017e511ddac43aea30220ef965325230f
  python:
    gdn_decode/__init__.py: f86346f578598663ce5b13f6239a246391e7b7d09902a8e916e32d6aff147a44
    gdn_decode/paged.py: 9c509f14682989ebcce17f20644ffe1617f40072d517e71fabae9a94243de1cd
    gdn_decode/for_vllm.py: b8f0ef0168ac6e39dd533113123a9c6f6fc696dca8fa6ec6de1f35b622fb22eb
    common/binding.py: e8d824e9f8ad3d4086172f010184cf7b6b98ba182eac416811b68bdbf47980b3
  modules:
  - name: gdn_decode
    arch: sm_80
    md5: 3b06e01d89271d7a8dea5efac0ec37f3
    sha256: 624cabf175106a2a30841b4bef017f79b1591f254f09399db90f368c1de97a9c
    tokens: d921b7af659b532b132e070e00d8d18c6506aae8a2a797e93c1227107be25946
  - name: gdn_decode
    arch: sm_90
    md5: e2ebfe9378fa8e5ed32a238a6c2100c1
    sha256: b3fcb8bd83ecd620d00bae1b7ec7478f6e93f176ce2df66839dcd283214a7867
    tokens: 6e833df7b31f6c68a596fe9cf6e58bd427a076d21d3c79de6e7a633992fec3ea
  - name: gdn_decode_paged
    arch: sm_80
    md5: 6f266902817554e0ad4ce88cc04745d9
    sha256: 6f93b4a777e18cb57d2c02d5f1eeb58080650310fcc99253d924b6ebe5a99dde
    tokens: 8260cfb87a608e8135884572c90d24a28b0765440e468cd139f99afb3446cc01
  - name: gdn_decode_paged
    arch: sm_90
    md5: d509019e4121419036b162b21c66c549
    sha256: d73384f65716335a344022b0c3c5f85c68fe83d990ba17eb9b8ec55e87fbef17
    tokens: a19a24a3730cf302f3606f8ded2e4f4ebbf682ca161eb47494f3f6043940dbe6
stages:
- files
- imports
- libraries
- ptx
- gdn
- model
- serving
- trace
