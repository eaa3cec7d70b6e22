// The element types of kernels. hardware.cuh includes this.
#pragma once

using i8 = signed char;
using u8 = unsigned char;
using i16 = short;
using u16 = unsigned short;
using i32 = int;
using u32 = unsigned;
using i64 = long long;
using u64 = unsigned long long;

// fp16, which is only stored. bf16 is stored as u16.
struct Half {
    u16 bits;
    Half() = default;
    DEVICE explicit Half(float x);
    DEVICE explicit operator float() const;
};

// Elements that one thread moves at once.
template <typename T, int COUNT>
struct alignas(sizeof(T) * COUNT < 16 ? sizeof(T) * COUNT : 16) Pack {
    T at[COUNT];
};
