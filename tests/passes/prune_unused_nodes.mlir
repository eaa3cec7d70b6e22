// ----- dead chains go
// CHECK-NOT: nn.exp
// CHECK-NOT: nn.neg
// CHECK: nn.abs
"tenon.graph"() ({
^bb0(%x: tensor<?x2xf32, "n">):
  %a = "nn.exp"(%x)
  %b = "nn.neg"(%a)
  %y = "nn.abs"(%x)
  "tenon.yield"(%y)
})

// ----- guards stay, with the binding that they need
// CHECK: symbols = ["k"]
// CHECK-NOT: unused
// CHECK: nn.guard
"tenon.graph"() ({
^bb0(%x: tensor<2xf32>):
  %three = "nn.constant"() {value = dense<3> : tensor<i64>}
  "nn.bind_dims"(%three) {symbols = ["k"]}
  "nn.bind_dims"(%three) {symbols = ["unused"]}
  "nn.guard"() {relation = "le", left = "k", right = 9, message = "too large"}
  "tenon.yield"(%x)
})
