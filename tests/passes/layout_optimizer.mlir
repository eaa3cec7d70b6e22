// ----- no conversion between convolutions
// CHECK: "nn.transpose"(%x) {perm = [0, 2, 3, 1]}
// CHECK-NEXT: channels_last = true
// CHECK-NEXT: nn.tanh
// CHECK-NEXT: {axis = 1}
// CHECK-NEXT: channels_last = true
// CHECK-NEXT: {perm = [0, 3, 1, 2]}
// CHECK-NEXT: tenon.yield
"tenon.graph"() ({
^bb0(%x: tensor<1x2x4x4xf32>):
  %w = "nn.constant"() {value = dense<[[[[1.0]], [[2.0]]], [[[-3.0]], [[0.5]]]]> : tensor<2x2x1x1xf32>}
  %a = "nn.conv"(%x, %w) {strides = [1, 1], dilations = [1, 1], before = [0, 0], after = [0, 0], channels_last = false, groups = 1}
  %t = "nn.tanh"(%a)
  %j = "nn.concat"(%t, %a) {axis = 2}
  %y = "nn.conv"(%j, %w) {strides = [1, 1], dilations = [1, 1], before = [0, 0], after = [0, 0], channels_last = false, groups = 1}
  "tenon.yield"(%y)
})

// ----- a reshape sees the original order
// CHECK: {perm = [0, 3, 1, 2]}
// CHECK-NEXT: nn.reshape
"tenon.graph"() ({
^bb0(%x: tensor<1x2x4x4xf32>):
  %w = "nn.constant"() {value = dense<[[[[1.0]], [[2.0]]], [[[-3.0]], [[0.5]]]]> : tensor<2x2x1x1xf32>}
  %a = "nn.conv"(%x, %w) {strides = [1, 1], dilations = [1, 1], before = [0, 0], after = [0, 0], channels_last = false, groups = 1}
  %y = "nn.reshape"(%a) {shape = [32]}
  "tenon.yield"(%y)
})
