// ----- two kernels become the links of one
// CHECK: kernel.fused{{.*}}family = "chain"
// CHECK-NOT: kernel.fused
// CHECK: nn.pool
// CHECK-NEXT: kernel.link
// CHECK-NEXT: nn.pool
// CHECK-NEXT: kernel.link
"tenon.graph"() ({
^bb0(%x: tensor<1x8x28x2xf32>):
  %a = "kernel.fused"(%x) ({
  ^bb0(%a_in: tensor<1x8x28x2xf32>):
    %a_out = "nn.pool"(%a_in) {strides = [1, 1], dilations = [1, 1], before = [0, 0], after = [0, 0], channels_last = true, kind = "max", window = [2, 2]}
    "tenon.yield"(%a_out)
  }) {family = "pool", type = tensor<1x7x27x2xf32>}
  %b = "kernel.fused"(%a) ({
  ^bb0(%b_in: tensor<1x7x27x2xf32>):
    %b_out = "nn.pool"(%b_in) {strides = [1, 1], dilations = [1, 1], before = [0, 0], after = [0, 0], channels_last = true, kind = "max", window = [2, 2]}
    "tenon.yield"(%b_out)
  }) {family = "pool", type = tensor<1x6x26x2xf32>}
  "tenon.yield"(%b)
})

// ----- not if the tensor between them is needed elsewhere
"tenon.graph"() ({
^bb0(%x: tensor<1x8x28x2xf32>):
  %a = "kernel.fused"(%x) ({
  ^bb0(%a_in: tensor<1x8x28x2xf32>):
    %a_out = "nn.pool"(%a_in) {strides = [1, 1], dilations = [1, 1], before = [0, 0], after = [0, 0], channels_last = true, kind = "max", window = [2, 2]}
    "tenon.yield"(%a_out)
  }) {family = "pool", type = tensor<1x7x27x2xf32>}
  %b = "kernel.fused"(%a) ({
  ^bb0(%b_in: tensor<1x7x27x2xf32>):
    %b_out = "nn.pool"(%b_in) {strides = [1, 1], dilations = [1, 1], before = [0, 0], after = [0, 0], channels_last = true, kind = "max", window = [2, 2]}
    "tenon.yield"(%b_out)
  }) {family = "pool", type = tensor<1x6x26x2xf32>}
  "tenon.yield"(%a, %b)
})
