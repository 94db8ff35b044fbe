// What a fusion's kernel is given: a Walk, and then Words. Lengths and numbers are all here, so the
// kernel's source has none.
//
// A team of threads takes a piece of a row, which is one tile or a few in turn. Each member has a
// few packs of a tile's elements, and the team's packs lie side by side. But short rows may be
// *joined*: a tile then has many, end to end, and its team is the block.
#pragma once

enum {
    FLAT_TEAM = 256,
    LARGEST_TEAM = 512,
    MOST_ROWS_PER_TEAM = 256, // if it adds up columns, which it does in its own precision
    MOST_PER_PIECE = 128,     // of a thread's elements
    ROW_SHARE_BITS = 20,
    WORDS_PER_INPUT = 3, // its address, the rows that share an index, and how many indices
};

typedef struct {
    size_t count;
    size_t rows;
    size_t columns;
    size_t step;         // from a thread's row to its next
    size_t stride;       // the same in elements
    unsigned pieces;     // of a row
    unsigned tiles;      // of a piece
    unsigned team_bits;  // a team has 2 to this power threads
    unsigned is_aligned; // every pack is, in every tensor
    // Where rows are joined.
    unsigned tile_rows;
    unsigned row_share; // 2 to the power ROW_SHARE_BITS over the columns, rounded up
} Walk;

// The inputs' come first. Then each output has its address, and a sum of rows their number too.
// Last are the instructions' numbers, in order.
typedef union {
    const void *input;
    void *output;
    size_t size;
    float single;
    double wide;
    // In FP32, for a row's sum: what scales each term, and what the sum is then divided by.
    struct {
        float weight;
        float divisor;
    } mean;
} Word;
