// ----- the weights are stored by tap, and read by point
// CHECK: kernel.winograd_transform{{.*}}(tensor<1x1x3x3x1x4xf32>) -> tensor<1x1x4x4x1x4xf32>
// CHECK: kernel.winograd_weights{{.*}}(tensor<1x1x4x4x1x4xf32>, {{.*}}) -> tensor<1x1x3x3xf32>
// CHECK-NEXT: nn.conv
"tenon.graph"() ({
^bb0(%x: tensor<1x6x6x1xf32>):
  %w = "nn.constant"() {value = dense<[[[[1.1, 2.3, 3.7], [4.2, 5.9, 6.4], [7.3, 8.1, 9.6]]]]> : tensor<1x1x3x3xf32>}
  %y = "nn.conv"(%x, %w) {strides = [1, 1], dilations = [1, 1], before = [1, 1], after = [1, 1], channels_last = true, groups = 1}
  "tenon.yield"(%y)
})

// ----- not with a stride
// CHECK-NOT: winograd
// CHECK: nn.conv
"tenon.graph"() ({
^bb0(%x: tensor<1x6x6x1xf32>):
  %w = "nn.constant"() {value = dense<[[[[1.1, 2.3, 3.7], [4.2, 5.9, 6.4], [7.3, 8.1, 9.6]]]]> : tensor<1x1x3x3xf32>}
  %y = "nn.conv"(%x, %w) {strides = [2, 1], dilations = [1, 1], before = [1, 1], after = [1, 1], channels_last = true, groups = 1}
  "tenon.yield"(%y)
})

// ----- not for a hand-made filter
"tenon.graph"() ({
^bb0(%x: tensor<1x6x6x1xf32>):
  %w = "nn.constant"() {value = dense<[[[[1.0, 2.0, 3.0], [4.0, 5.0, 6.0], [7.0, 8.0, 9.0]]]]> : tensor<1x1x3x3xf32>}
  %y = "nn.conv"(%x, %w) {strides = [1, 1], dilations = [1, 1], before = [1, 1], after = [1, 1], channels_last = true, groups = 1}
  "tenon.yield"(%y)
})

// ----- not for a result that is rounded down
"tenon.graph"() ({
^bb0(%x: tensor<1x6x6x1xf32>):
  %w = "nn.constant"() {value = dense<[[[[1.1, 2.3, 3.7], [4.2, 5.9, 6.4], [7.3, 8.1, 9.6]]]]> : tensor<1x1x3x3xf32>}
  %c = "nn.conv"(%x, %w) {strides = [1, 1], dilations = [1, 1], before = [1, 1], after = [1, 1], channels_last = true, groups = 1}
  %y = "nn.floor"(%c)
  "tenon.yield"(%y)
})
