// ----- the panels come in pairs, and a small column is scaled up before the product and down after it
// CHECK: kernel.strassen_weights{{.*}}(tensor<1x2x2x4xf32>, tensor<2xf32>) -> tensor<2x3xf32>
// CHECK-NEXT: nn.matmul
// CHECK-NEXT: dense<[1.0, 0.25, 1.0]>
// CHECK-NEXT: nn.mul
"tenon.graph"() ({
^bb0(%x: tensor<3x2xf32>):
  %w = "nn.constant"() {value = dense<[[1.1, -0.23, 3.7], [4.2, 0.59, -2.4]]> : tensor<2x3xf32>}
  %y = "nn.matmul"(%x, %w)
  "tenon.yield"(%y)
})

// ----- not with a column of zeros
"tenon.graph"() ({
^bb0(%x: tensor<3x2xf32>):
  %w = "nn.constant"() {value = dense<[[1.1, 0.0, 3.7], [4.2, 0.0, -2.4]]> : tensor<2x3xf32>}
  %y = "nn.matmul"(%x, %w)
  "tenon.yield"(%y)
})

// ----- not for a result that is rounded down
"tenon.graph"() ({
^bb0(%x: tensor<3x2xf32>):
  %w = "nn.constant"() {value = dense<[[1.1, -0.23, 3.7], [4.2, 0.59, -2.4]]> : tensor<2x3xf32>}
  %y = "nn.matmul"(%x, %w)
  %z = "nn.floor"(%y)
  "tenon.yield"(%z)
})
