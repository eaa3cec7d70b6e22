"tenon.graph"() <{version = 1, name = "model", inputs = ["x0"], outputs = ["y0"]}> ({
^bb0(%x0: tensor<1x2x10xf32>):
  %0 = "kernel.fused"(%x0) <{family = "map", type = tensor<1x10x2xf32>}> ({
  ^bb0(%1: tensor<1x2x10xf32>):
    %2 = "nn.transpose"(%1) {perm = [0, 2, 1]} : (tensor<1x2x10xf32>) -> tensor<1x10x2xf32>
    "tenon.yield"(%2) : (tensor<1x10x2xf32>) -> ()
  }) : (tensor<1x2x10xf32>) -> tensor<1x10x2xf32>
  %3 = "nn.constant"() {value = dense_resource<weight0> : tensor<1x1x4x2x16xf32>} : () -> tensor<1x1x4x2x16xf32>
  %4 = "nn.constant"() {value = dense_resource<weight1> : tensor<1x1x3x2x16xf32>} : () -> tensor<1x1x3x2x16xf32>
  %5 = "nn.constant"() {value = dense<[3.0322714, 2.1804285]> : tensor<2xf32>} : () -> tensor<2xf32>
  %6 = "kernel.fused"(%3, %4, %5, %0) <{family = "winograd", type = tensor<1x8x16xf32>}> ({
  ^bb0(%7: tensor<1x1x4x2x16xf32>, %8: tensor<1x1x3x2x16xf32>, %9: tensor<2xf32>, %10: tensor<1x10x2xf32>):
    %11 = "kernel.winograd_weights"(%7, %8, %9) {shape = [16, 2, 3], width = 16, outputs = [2]} : (tensor<1x1x4x2x16xf32>, tensor<1x1x3x2x16xf32>, tensor<2xf32>) -> tensor<16x2x3xf32>
    %12 = "nn.conv"(%10, %11) {strides = [1], dilations = [1], before = [0], after = [0], channels_last = true, groups = 1} : (tensor<1x10x2xf32>, tensor<16x2x3xf32>) -> tensor<1x8x16xf32>
    "tenon.yield"(%12) : (tensor<1x8x16xf32>) -> ()
  }) : (tensor<1x1x4x2x16xf32>, tensor<1x1x3x2x16xf32>, tensor<2xf32>, tensor<1x10x2xf32>) -> tensor<1x8x16xf32>
  %13 = "kernel.fused"(%6) <{family = "map", type = tensor<1x16x8xf32>}> ({
  ^bb0(%14: tensor<1x8x16xf32>):
    %15 = "nn.transpose"(%14) {perm = [0, 2, 1]} : (tensor<1x8x16xf32>) -> tensor<1x16x8xf32>
    "tenon.yield"(%15) : (tensor<1x16x8xf32>) -> ()
  }) : (tensor<1x8x16xf32>) -> tensor<1x16x8xf32>
  "tenon.yield"(%13) : (tensor<1x16x8xf32>) -> ()
}) : () -> ()

{-#
  dialect_resources: {
    builtin: {
      weight0: "0x4000000062e4823f72eeaf3e9a3e3d3f1a29b4bff5b509be8647443d0904bcbe732754be264d103f0f01b93fc8e0453f02838fbe245e8bbfb3570140f56a533ec911debfad16f3bf8162543f7dea893d4a22523f454c97be7588a7bf5c1ee43e920b2d3f31a32c3fb18b193f9326553f1f14a8befae26ebcf683943ff6eedd3f7cc1383e222c93bec4a67a3e5590163f5437293f64873b3f7096113e2c5107be65fea73e98828dbec949e23ef5815fbfe5fb603f185bbd3fac3e95bedda635bfa6075a3fa6f10e4066122ebf6c1c633f22659ebfe0b2143bf4f3a03f3a8196bf1b32fabe170d5bbfb73f0f3ff0c9963cb96129bf89f8ed3efc3f10bf26ede0bfe28125bfa0021dc0c92a42bf71ea2cbf5ebb68be8089303f3e2ae4be4ce3a9be17e5093f80d09f3b27a9e9bfa2fa803e3c7caa3f42122940e12dc1bf37fdb83ee0823b3f1ebac73fb62c5c3efa2e793e5e85b8be329c0e3e64d60e40dbedb0bf7ac40e3ea00a643d1fbe87bfb61825beea3204bfe90ecabe38b6c8be9c8eb2bcb4be02bfe7ebdbbf7b272ebe7ee4263fb74979bfb3d1a43f16d682bef6c754bf6dda283ff696953e374b7d3d8e701b3e6e19f73fbc104240d08e613e113611be2c641abebe86f23f90b6ba3ebd52993faaea46bf8ca91dbe248c0b40bf3307c04647a73ef0a400be4f79ca3db596303f59cfc0bf4594633d50b3513e5c0d39bd37107abf",
      weight1: "0x4000000062e482bf72eeafbe9a3e3dbf1a29b43ff5b5093e864744bd0904bc3e7327543e264d10bf0f01b9bfc8e045bf02838f3e245e8b3fb35701c0f56a53bec911de3fad16f33f816254bf7dea89bd4a2252bf454c973e7588a73f5c1ee4be920b2dbf31a32cbfb18b19bf932655bf1f14a83efae26e3cf68394bff6eeddbf7cc138be1c9d0a403d6a803f63bda13f2c66633f3ede2f3dbb7a163f6c754c3e929757beda0190becd1d1140a3ff8fbf27f9e7be6cc994bf36de9b3fbc1289bf2f26f43d5e522c3f941d65bfadd0243f968760bf67490cbea87179bf0565533e2cca20bfc14d69bffa5dcf3ff2f1373e3cbb14beb9035c3f7e932fbeec22debfba0c0bbee7ebdbbf7b272ebe7ee4263fb74979bfb3d1a43f16d682bef6c754bf6dda283ff696953e374b7d3d8e701b3e6e19f73fbc104240d08e613e113611be2c641abebe86f23f90b6ba3ebd52993faaea46bf8ca91dbe248c0b40bf3307c04647a73ef0a400be4f79ca3db596303f59cfc0bf4594633d50b3513e5c0d39bd37107abf"
    }
  }
#-}
