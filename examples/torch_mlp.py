"""A fused kernel written in place, called from PyTorch directly and under torch.compile."""

import tilec
import torch

SOURCE = """
kernel linear_relu(x: bf16[M, K], w: bf16[N, K], bias: f32[N], out y: bf16[M, N]) {
  parallel m in tiles(M), n in tiles(N) {
    var acc = zeros(f32, m, n)
    for k in tiles(K) {
      acc += x[m, k] @ w[n, k].T
    }
    y[m, n] = max(acc + bias[n][None, :], 0) as bf16
  }
}
"""
linear_relu = tilec.loads(SOURCE).linear_relu


def block(x: torch.Tensor, w: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
    return x + linear_relu(x, w, bias)


device = "cuda" if torch.cuda.is_available() else "cpu"
x = torch.randn(100, 256, dtype=torch.bfloat16, device=device)
w = torch.randn(256, 256, dtype=torch.bfloat16, device=device) / 16
bias = torch.randn(256, device=device)
reference = x + torch.relu(x.float() @ w.float().T + bias)

for name, function in (("eager", block), ("compiled", torch.compile(block, fullgraph=True))):
    print(f"{name}: largest error {(function(x, w, bias) - reference).abs().max():.1e}")
