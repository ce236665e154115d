# Written by `invoke pin --variant=bi100`. Do not edit.
format: 1
variant: bi100
base:
  recipe: bi100-stand-in
  hash: ef87cf5778f1620eb11f334fdfc916fa104e540e53392c8e7ac28175a1e7365d
  stand_in: true
overlays:
- name: gdn-stability-vendor
  edits:
  - id: a-log-cap
    file: vllm/model_executor/models/qwen3_5.py
    state: applied
    matches: 2
  - id: g-floor
    file: vllm/model_executor/models/qwen3_5.py
    state: applied
    matches: 1
    alternative: in-chunk-function
  files:
  - path: vllm/model_executor/models/qwen3_5.py
    before: 77a2d618bdf6336f58b7a8c592d16f5f51dd633aac6d63b69d9d5f0f409a68f4
    after: 7cc74946217f7a702b9265dde34a167e08beb1e4736b048681913276ed8b2c03
- name: gdn-clamps
  enabled: false
  edits:
  - id: a-log
    file: vllm/model_executor/models/qwen3_5.py
    state: applied
    matches: 2
  - id: g-before-cumsum
    file: vllm/model_executor/models/qwen3_5.py
    state: applied
    matches: 1
  - id: g-after-cumsum
    file: vllm/model_executor/models/qwen3_5.py
    state: applied
    matches: 1
  - id: substitution-rows
    file: vllm/model_executor/models/qwen3_5.py
    state: applied
    matches: 1
  - id: state
    file: vllm/model_executor/models/qwen3_5.py
    state: applied
    matches: 1
  - id: decay-mask
    file: vllm/model_executor/models/qwen3_5.py
    state: applied
    matches: 1
    alternative: exp-of-triangle
  files:
  - path: vllm/model_executor/models/qwen3_5.py
    before: 7cc74946217f7a702b9265dde34a167e08beb1e4736b048681913276ed8b2c03
    after: 88b54d63e377c8be776e192c9c8b798e5c5b96f736ed263e21f3e3d7db2a175a
locations:
  vllm/model_executor/models/qwen3_5.py:
  - /usr/local/corex-3.2.3/lib64/python3/dist-packages/vllm/model_executor/models/qwen3_5.py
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
- modules
- flags
- ixformer
- ptx
- gdn
- smoke
- vendor-ops
- gpu
- modules-gpu
- vendor-ops-gpu
- gdn-gpu
- moe
- gdn-decode
