"""The packages that need CUDA, by the names that they are imported under."""

import re

# Import name -> the name that users know.
CUDA_ONLY = {
    **dict.fromkeys(("flash_attn", "flash_attn_2_cuda", "flash_attn_3", "flash_attn_interface"), "flash-attn"),
    **dict.fromkeys(("dropout_layer_norm", "xentropy_cuda_lib"), "flash-attn"),
    **dict.fromkeys(("apex", "amp_C", "apex_C", "fused_layer_norm_cuda"), "apex"),
    "flashinfer": "FlashInfer",
    "triton": "Triton",
    "liger_kernel": "Liger Kernel",
    "deepspeed": "DeepSpeed",
    "transformer_engine": "Transformer Engine",
    "mamba_ssm": "mamba-ssm",
    "causal_conv1d": "causal-conv1d",
    "fla": "flash-linear-attention",
    "cupy": "CuPy",
    "cudf": "cuDF",
    "cuml": "cuML",
    "cugraph": "cuGraph",
    "pycuda": "PyCUDA",
    "pynvml": "NVML",
    "tensorrt": "TensorRT",
    "vllm": "vLLM",
    "sglang": "SGLang",
    "unsloth": "Unsloth",
    "tinycudann": "tiny-cuda-nn",
    "auto_gptq": "AutoGPTQ",
    "awq": "AutoAWQ",
    "nvidia.dali": "DALI",
    **{
        name: name
        for name in """
            xformers bitsandbytes torch_scatter torch_sparse torch_cluster torch_spline_conv pyg_lib spconv torchsparse
            MinkowskiEngine nvdiffrast gsplat diff_gaussian_rasterization simple_knn pointnet2_ops sageattention natten
            ring_flash_attn megablocks grouped_gemm deep_gemm deep_ep fbgemm_gpu cut_cross_entropy exllamav2
            MultiScaleDeformableAttention
        """.split()  # noqa: SIM905
    },
}
_NAMES = "|".join(map(re.escape, CUDA_ONLY))
NAMED_IN_TEXT = re.compile(rf"\b({_NAMES})\b")
NAMED_IN_PATH = re.compile(rf"-packages[/\\]({_NAMES})[/\\.]")
_FOLDERS = re.compile(r"(?<![\w:/.])(?:[A-Z]:)?[/\\](?:\S*-packages|\S*)[/\\]")


def without_folders(message: str) -> str:
    """People name an environment after the package that it is for, as in /opt/conda/envs/unsloth."""
    return _FOLDERS.sub("", message)
