// Activations that quantise_a.cu has quantised to fp8 e4m3. Plain C, which the host includes too.
//
// For most kernels they are floats again, in rows of LDA. With A_CODES they are bytes, in rows of
// LDA, and their f32 scales follow as [group][row]. Both then have room for fp8_rows() rows.
#pragma once

#include "formats/layout.h"

#define A_SCALES_ROW 1
#define A_SCALES_GROUP 2 // one for each FP8_GROUP of K

#define FP8_GROUP 128 // LDA is a multiple of this, and K is padded to it with zeros
#define FP8_BUNDLE 16

LAYOUT_FUNCTION int fp8_rows(int m) {
    return (m + FP8_BUNDLE - 1) & -FP8_BUNDLE;
}

// Within each 64 of K, codes are in the order of a piece's row, before its swizzle.
//
// This is where a row is in its group's scales. Of every 16 across, an mma lane has two neighbours
// and the two that are 8 further, and one load then gets all four.
LAYOUT_FUNCTION unsigned fp8_row_place(unsigned row) {
    return row / FP8_BUNDLE * FP8_BUNDLE + row % 8 / 2 * 4 + row / 8 % 2 * 2 + row % 2;
}
