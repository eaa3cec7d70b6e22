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

// ----- a channel-last export loses every transpose of its data
// CHECK-NOT: nn.transpose
// CHECK: "nn.conv"(%x
// CHECK-NOT: nn.transpose
"tenon.graph"() ({
^bb0(%x: tensor<1x3x3x2xf32>):
  %w = "nn.constant"() {value = dense<[[[[1.0]], [[2.0]]], [[[3.0]], [[0.5]]]]> : tensor<2x2x1x1xf32>}
  %v = "nn.constant"() {value = dense<[1.0, 2.0]> : tensor<2xf32>}
  %a = "nn.transpose"(%x) {perm = [0, 3, 1, 2]}
  %b = "nn.conv"(%a, %w) {strides = [1, 1], dilations = [1, 1], before = [1, 1], after = [1, 1], channels_last = false, groups = 1}
  %c = "nn.transpose"(%b) {perm = [0, 2, 3, 1]}
  %d = "nn.add"(%c, %v)
  %e = "nn.transpose"(%d) {perm = [0, 3, 1, 2]}
  %f = "nn.pool"(%e) {strides = [1, 1], dilations = [1, 1], before = [0, 0], after = [0, 0], channels_last = false, kind = "max", window = [2, 2]}
  %g = "nn.tanh"(%f)
  %y = "nn.transpose"(%g) {perm = [0, 2, 3, 1]}
  "tenon.yield"(%y)
})

// ----- a sequence of pixels becomes an image, and is resized, with its channels still last
// CHECK-NOT: nn.transpose
// CHECK: "nn.gather"{{.*}}axis = 2
// CHECK-NOT: nn.transpose
// CHECK: "nn.pool"
"tenon.graph"() ({
^bb0(%x: tensor<1x6x4xf32>):
  %i = "nn.constant"() {value = dense<[0, 0, 2]> : tensor<3xi64>}
  %a = "nn.transpose"(%x) {perm = [0, 2, 1]}
  %b = "nn.reshape"(%a) {shape = [1, 4, 2, 3]}
  %c = "nn.gather"(%b, %i) {axis = 3}
  %y = "nn.pool"(%c) {strides = [1, 1], dilations = [1, 1], before = [0, 0], after = [0, 0], channels_last = false, kind = "max", window = [2, 2]}
  "tenon.yield"(%y)
})

// ----- not a graph without windows
"tenon.graph"() ({
^bb0(%x: tensor<1x2x3x4xf32>):
  %a = "nn.transpose"(%x) {perm = [0, 3, 1, 2]}
  %y = "nn.tanh"(%a)
  "tenon.yield"(%y)
})
