"tenon.graph"() <{version = 1, name = "host", inputs = ["x", "flag"], outputs = ["output0"]}> ({
^bb0(%x: memref<?xf32, "n">, %flag: memref<i1>):
  "exec.kernel"() <{kernel = "add_0", family = "elementwise", symbols = ["d0"]}> ({
  ^bb0(%0: tensor<?xf32, "d0">, %1: tensor<f32>):
    %2 = "nn.add"(%0, %1) : (tensor<?xf32, "d0">, tensor<f32>) -> tensor<?xf32, "d0"> loc("shift")
    "tenon.yield"(%2) : (tensor<?xf32, "d0">) -> ()
  }) : () -> ()
  "exec.guard"() {relation = "le", left = "n", right = 512, message = "too long"} : () -> ()
  %3 = "exec.weight"() {value = dense<1.5> : tensor<f32>} : () -> memref<f32>
  %4 = "exec.place"() {type = memref<?xf32, "n">, segment = 1, offset = 64} : () -> memref<?xf32, "n">
  "exec.launch"(%x, %3, %4) {kernel = "add_0", dims = ["n"], in_place = [0]} : (memref<?xf32, "n">, memref<f32>, memref<?xf32, "n">) -> () loc("shift")
  %5 = "exec.view"(%4) {type = memref<1x?xf32, "n">} : (memref<?xf32, "n">) -> memref<1x?xf32, "n">
  %6 = "exec.alloc"() {type = memref<?xf32, "n">} : () -> memref<?xf32, "n">
  "exec.copy"(%4, %6) : (memref<?xf32, "n">, memref<?xf32, "n">) -> ()
  %7 = "exec.loop"(%flag, %6) <{types = [memref<?xf32, "size">], symbols = ["size"], carried = 1, trips = 3}> ({
  ^bb0(%8: memref<i64>, %9: memref<?xf32, "size">):
    "tenon.yield"(%flag, %9) : (memref<i1>, memref<?xf32, "size">) -> ()
  }) : (memref<i1>, memref<?xf32, "n">) -> memref<?xf32, "size">
  %10 = "exec.output"() {type = memref<?xf32, "size">, index = 0} : () -> memref<?xf32, "size">
  "exec.copy"(%7, %10) : (memref<?xf32, "size">, memref<?xf32, "size">) -> ()
  "exec.free"(%7) : (memref<?xf32, "size">) -> ()
  "tenon.yield"(%10) : (memref<?xf32, "size">) -> ()
}) : () -> ()
