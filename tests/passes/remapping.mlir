// ----- BatchNorm scales the weights
// CHECK: [[W:%[0-9]+]] = "nn.mul"{{.*}} -> tensor<2x2x1x1xf32>
// CHECK: "nn.conv"(%x, [[W]])
// CHECK-NEXT: nn.add
// CHECK-NEXT: tenon.yield
"tenon.graph"() ({
^bb0(%x: tensor<1x2x4x4xf32>):
  %w = "nn.constant"() {value = dense<[[[[1.0]], [[2.0]]], [[[-3.0]], [[0.5]]]]> : tensor<2x2x1x1xf32>}
  %g = "nn.constant"() {value = dense<[2.0, -1.0]> : tensor<2xf32>}
  %v = "nn.constant"() {value = dense<[1.0, 4.0]> : tensor<2xf32>}
  %c = "nn.conv"(%x, %w) {strides = [1, 1], dilations = [1, 1], before = [0, 0], after = [0, 0], channels_last = false, groups = 1}
  %y = "nn.batch_norm"(%c, %g, %g, %g, %v) {epsilon = 0.001}
  "tenon.yield"(%y)
})

// ----- not when the convolution is also an output
// CHECK-NOT: nn.mul
// CHECK: nn.conv
// CHECK-NOT: nn.conv
"tenon.graph"() ({
^bb0(%x: tensor<1x2x4x4xf32>):
  %w = "nn.constant"() {value = dense<[[[[1.0]], [[2.0]]], [[[-3.0]], [[0.5]]]]> : tensor<2x2x1x1xf32>}
  %g = "nn.constant"() {value = dense<[2.0, -1.0]> : tensor<2xf32>}
  %v = "nn.constant"() {value = dense<[1.0, 4.0]> : tensor<2xf32>}
  %c = "nn.conv"(%x, %w) {strides = [1, 1], dilations = [1, 1], before = [0, 0], after = [0, 0], channels_last = false, groups = 1}
  %y = "nn.batch_norm"(%c, %g, %g, %g, %v) {epsilon = 0.001}
  "tenon.yield"(%y, %c)
})

// ----- LayerNorm from its pieces
// CHECK-NOT: nn.reduce
// CHECK: "nn.layer_norm"(%x) {axis = 1
// CHECK-NEXT: tenon.yield
"tenon.graph"() ({
^bb0(%x: tensor<?x2xf32, "n">):
  %two = "nn.constant"() {value = dense<2.0> : tensor<f32>}
  %eps = "nn.constant"() {value = dense<0.001> : tensor<f32>}
  %m = "nn.reduce"(%x) {kind = "mean", axes = [1]}
  %c = "nn.sub"(%x, %m)
  %s = "nn.pow"(%c, %two)
  %v = "nn.reduce"(%s) {kind = "mean", axes = [1]}
  %e = "nn.add"(%v, %eps)
  %d = "nn.sqrt"(%e)
  %y = "nn.div"(%c, %d)
  "tenon.yield"(%y)
})

// ----- not over a leading axis
// CHECK-NOT: nn.layer_norm
// CHECK: tenon.yield
"tenon.graph"() ({
^bb0(%x: tensor<?x2xf32, "n">):
  %two = "nn.constant"() {value = dense<2.0> : tensor<f32>}
  %eps = "nn.constant"() {value = dense<0.001> : tensor<f32>}
  %m = "nn.reduce"(%x) {kind = "mean", axes = [0]}
  %c = "nn.sub"(%x, %m)
  %s = "nn.pow"(%c, %two)
  %v = "nn.reduce"(%s) {kind = "mean", axes = [0]}
  %e = "nn.add"(%v, %eps)
  %d = "nn.sqrt"(%e)
  %y = "nn.div"(%c, %d)
  "tenon.yield"(%y)
})

// ----- GELU from its pieces
// CHECK-NOT: nn.erf
// CHECK: "nn.gelu"(%x)
// CHECK-NEXT: tenon.yield
"tenon.graph"() ({
^bb0(%x: tensor<?x2xf32, "n">):
  %root = "nn.constant"() {value = dense<1.4142135> : tensor<f32>}
  %one = "nn.constant"() {value = dense<1.0> : tensor<f32>}
  %half = "nn.constant"() {value = dense<0.5> : tensor<f32>}
  %q = "nn.div"(%x, %root)
  %e = "nn.erf"(%q)
  %g = "nn.add"(%e, %one)
  %p = "nn.mul"(%x, %g)
  %y = "nn.mul"(%p, %half)
  "tenon.yield"(%y)
})

// ----- not with another constant
// CHECK-NOT: nn.gelu
// CHECK: tenon.yield
"tenon.graph"() ({
^bb0(%x: tensor<?x2xf32, "n">):
  %root = "nn.constant"() {value = dense<1.41> : tensor<f32>}
  %one = "nn.constant"() {value = dense<1.0> : tensor<f32>}
  %half = "nn.constant"() {value = dense<0.5> : tensor<f32>}
  %q = "nn.div"(%x, %root)
  %e = "nn.erf"(%q)
  %g = "nn.add"(%e, %one)
  %p = "nn.mul"(%x, %g)
  %y = "nn.mul"(%p, %half)
  "tenon.yield"(%y)
})
