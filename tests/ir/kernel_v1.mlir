"tenon.graph"() <{version = 1, name = "kernels", inputs = ["x"], outputs = ["output0"]}> ({
^bb0(%x: tensor<?x3xf32, "n">):
  %0 = "nn.constant"() {value = dense<[[[[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]]]]> : tensor<1x1x3x2xf32>} : () -> tensor<1x1x3x2xf32>
  %1 = "kernel.fused"(%x, %0) <{family = "matmul", type = tensor<?x2xf32, "n">}> ({
  ^bb0(%2: tensor<?x3xf32, "n">, %3: tensor<1x1x3x2xf32>):
    %4 = "kernel.unpack"(%3) {shape = [3, 2], axis = 1, order = [0], width = 2} : (tensor<1x1x3x2xf32>) -> tensor<3x2xf32>
    %5 = "nn.matmul"(%2, %4) : (tensor<?x3xf32, "n">, tensor<3x2xf32>) -> tensor<?x2xf32, "n"> loc("dense")
    "tenon.yield"(%5) : (tensor<?x2xf32, "n">) -> ()
  }) : (tensor<?x3xf32, "n">, tensor<1x1x3x2xf32>) -> tensor<?x2xf32, "n">
  "tenon.yield"(%1) : (tensor<?x2xf32, "n">) -> ()
}) : () -> ()
