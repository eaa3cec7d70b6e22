"tenon.graph"() <{version = 1, name = "sample", inputs = ["x", "steps/0"], outputs = ["z", "seen"], defaults = [["steps/0", dense<2> : tensor<i64>]]}> ({
^bb0(%x: tensor<?x4xf32, "\"batch size\"">, %0: tensor<i64>):
  %1 = "nn.constant"() {value = dense_resource<weight0> : tensor<4x9xf32>} : () -> tensor<4x9xf32> loc(fused["dense", "bias"])
  %2 = "nn.matmul"(%x, %1) : (tensor<?x4xf32, "\"batch size\"">, tensor<4x9xf32>) -> tensor<?x9xf32, "\"batch size\""> loc(fused["dense", "bias"])
  %3 = "nn.slice"(%2) {starts = [0, 1], sizes = ["\"batch size\"", 2], steps = [1, 3]} : (tensor<?x9xf32, "\"batch size\"">) -> tensor<?x2xf32, "\"batch size\""> loc("say \"hi\"\0A")
  %4 = "nn.layer_norm"(%3) {axis = 1, epsilon = 1.0e-05} : (tensor<?x2xf32, "\"batch size\"">) -> tensor<?x2xf32, "\"batch size\""> loc("say \"hi\"\0A")
  %5 = "nn.constant"() {value = dense<[-0.0, 0.5]> : tensor<2xf32>} : () -> tensor<2xf32> loc("say \"hi\"\0A")
  %6 = "nn.mul"(%4, %5) : (tensor<?x2xf32, "\"batch size\"">, tensor<2xf32>) -> tensor<?x2xf32, "\"batch size\""> loc("say \"hi\"\0A")
  "nn.bind_dims"(%0) {symbols = ["trips{0..100}"]} : (tensor<i64>) -> ()
  %7 = "nn.constant"() {value = dense<true> : tensor<i1>} : () -> tensor<i1>
  %8, %9 = "nn.loop"(%7, %6) <{types = [tensor<?x2xf32, "size">, tensor<?xi64, "trips{0..100}">], symbols = ["size"], carried = 1, trips = "trips{0..100}"}> ({
  ^bb0(%10: tensor<i64>, %11: tensor<?x2xf32, "size">):
    %12 = "nn.concat"(%11, %6) {axis = 0} : (tensor<?x2xf32, "size">, tensor<?x2xf32, "\"batch size\"">) -> tensor<?x2xf32, "\"batch size\" + size">
    %13 = "nn.constant"() {value = dense<true> : tensor<i1>} : () -> tensor<i1>
    "tenon.yield"(%13, %12, %10) : (tensor<i1>, tensor<?x2xf32, "\"batch size\" + size">, tensor<i64>) -> ()
  }) : (tensor<i1>, tensor<?x2xf32, "\"batch size\"">) -> (tensor<?x2xf32, "size">, tensor<?xi64, "trips{0..100}">)
  %14 = "nn.constant"() {value = dense<1> : tensor<i64>} : () -> tensor<i64>
  %15 = "nn.lt"(%14, %0) : (tensor<i64>, tensor<i64>) -> tensor<i1>
  %16 = "nn.if"(%15) <{types = [tensor<?xf32, "size#1">], symbols = ["size#1"]}> ({
    %17 = "nn.reshape"(%8) {shape = ["2 * size"]} : (tensor<?x2xf32, "size">) -> tensor<?xf32, "2 * size">
    "tenon.yield"(%17) : (tensor<?xf32, "2 * size">) -> ()
  }, {
    %18 = "nn.constant"() {value = dense<[0x7FC00000]> : tensor<1xf32>} : () -> tensor<1xf32>
    "tenon.yield"(%18) : (tensor<1xf32>) -> ()
  }) : (tensor<i1>) -> tensor<?xf32, "size#1">
  %19 = "nn.cast"(%9) {dtype = bf16} : (tensor<?xi64, "trips{0..100}">) -> tensor<?xbf16, "trips{0..100}">
  "tenon.yield"(%16, %19) : (tensor<?xf32, "size#1">, tensor<?xbf16, "trips{0..100}">) -> ()
}) : () -> ()

{-#
  dialect_resources: {
    builtin: {
      weight0: "0x40000000000000000000003e0000803e0000c03e0000003f0000203f0000403f0000603f0000803f0000903f0000a03f0000b03f0000c03f0000d03f0000e03f0000f03f0000004000000840000010400000184000002040000028400000304000003840000040400000484000005040000058400000604000006840000070400000784000008040000084400000884000008c40"
    }
  }
#-}
