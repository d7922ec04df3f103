/* Conv-4's arithmetic for one CPU core, in float32. operations.py says what each entry point computes.
 *
 * Maps lie channels last. Nearly all the work is one matrix product, on pieces that stay in the cache.
 * Each sum is taken in one fixed order, so the width of the processor's vectors changes no value.
 * An entry point returns 0, or 1 if memory ran out. LANES, the floats in a vector, comes from the compiler's
 * command line.
 */
#include <stdlib.h>
#include <string.h>

#define INLINE static inline __attribute__((always_inline))
#define EACH(i, count) for (long i = 0; i < (count); i++)
#define UNROLLED _Pragma("GCC unroll 8")

enum {
    WIDTH = 64,           /* channels */
    TILE = 5,             /* the side of a tile of output */
    SIDE = TILE + 2,      /* and of its input, and of both when transformed */
    PLACES = SIDE * SIDE,
    TILES_AT_ONCE = 24,   /* about as many as keep their transforms near the core */
    PATCH = 32,           /* room for 3 x 3 colour pixels and a constant 1 */
};

typedef float Vector __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef struct { float *at; long down, across; } Matrix;  /* the steps to the next row and column */
typedef struct { long images, height, width; } Shape;
typedef struct { float input[SIDE][SIDE], kernel[SIDE][3], output[TILE][SIDE]; } Transforms;

INLINE Matrix rows_of(const float *at, long down) { return (Matrix){(float *)at, down, 1}; }
INLINE Matrix transposed(Matrix m) { return (Matrix){m.at, m.across, m.down}; }
INLINE long least(long a, long b) { return a < b ? a : b; }

/* Of these floats, the first `zeros` are cleared. */
static float *room_for(long floats, long zeros) {
    float *found = aligned_alloc(64, (4 * floats + 63) / 64 * 64);
    return found ? memset(found, 0, 4 * zeros) : NULL;
}

/* The matrix product */

/* Up to six rows by two vectors: twelve sums, which fill AVX2's registers. */
INLINE void product_rows(long rows, long depth, long columns, Matrix a, Matrix b, Matrix c, int add) {
    for (long column = 0; column < columns; column += 2 * LANES) {
        Vector sums[6][2];
        UNROLLED EACH(i, rows) UNROLLED EACH(v, 2)
            sums[i][v] = add ? ((Vector *)(c.at + i * c.down + column))[v] : (Vector){0};
        EACH(k, depth) {
            const Vector *from = (Vector *)(b.at + k * b.down + column);
            UNROLLED EACH(i, rows) UNROLLED EACH(v, 2)
                sums[i][v] += a.at[i * a.down + k * a.across] * from[v];
        }
        UNROLLED EACH(i, rows) UNROLLED EACH(v, 2) ((Vector *)(c.at + i * c.down + column))[v] = sums[i][v];
    }
}

/* c = a b, or with `add` c += a b. Rows of b and c are contiguous, with room for pairs of vectors. */
INLINE void product(long rows, long depth, long columns, Matrix a, Matrix b, Matrix c, int add) {
    while (rows) {
        long some = rows == 7 || rows == 8 ? 4 : least(rows, 6);
        switch (some) {
#define ROWS(n) case n: product_rows(n, depth, columns, a, b, c, add); break;
            ROWS(1) ROWS(2) ROWS(3) ROWS(4) ROWS(5) ROWS(6)
        }
        a.at += some * a.down, c.at += some * c.down, rows -= some;
    }
}

/* Winograd's convolution, from 64 channels to 64 */

/* The transforms evaluate polynomials at three pairs of points, p and -p, and at infinity. So two rows of
 * a matrix differ only in the signs of their odd terms, and share their work. m: (SIDE, terms) */
INLINE void evaluate(Matrix m, long terms, const float *from, long from_step, float *to, long to_step) {
    for (long c = 0; c < WIDTH; c += LANES) {
        Vector given[SIDE], last = {0};
        UNROLLED EACH(j, terms) given[j] = *(Vector *)(from + j * from_step + c);
        UNROLLED for (long i = 0; i < SIDE - 1; i += 2) {
            Vector by_parity[2] = {m.at[i * m.down] * given[0], m.at[i * m.down + m.across] * given[1]};
            UNROLLED for (long j = 2; j < terms; j++)
                by_parity[j % 2] += m.at[i * m.down + j * m.across] * given[j];
            *(Vector *)(to + i * to_step + c) = by_parity[0] + by_parity[1];
            *(Vector *)(to + (i + 1) * to_step + c) = by_parity[0] - by_parity[1];
        }
        UNROLLED for (long j = 0; j < terms; j += 2)
            last += m.at[(SIDE - 1) * m.down + j * m.across] * given[j];
        *(Vector *)(to + (SIDE - 1) * to_step + c) = last;
    }
}

/* The same with m's transpose: from SIDE values to `terms`. */
INLINE void gather(Matrix m, long terms, const float *from, long from_step, float *to, long to_step) {
    for (long c = 0; c < WIDTH; c += LANES) {
        Vector by_parity[2][SIDE / 2], last = *(Vector *)(from + (SIDE - 1) * from_step + c);
        UNROLLED EACH(i, SIDE / 2) {
            Vector plus = *(Vector *)(from + 2 * i * from_step + c);
            Vector minus = *(Vector *)(from + (2 * i + 1) * from_step + c);
            by_parity[0][i] = plus + minus, by_parity[1][i] = plus - minus;
        }
        UNROLLED EACH(j, terms) {
            Vector sum = j == terms - 1 ? last : (Vector){0};
            UNROLLED EACH(i, SIDE / 2) sum += m.at[2 * i * m.down + j * m.across] * by_parity[j % 2][i];
            *(Vector *)(to + j * to_step + c) = sum;
        }
    }
}

/* From a square of `terms` pixels to its places, along both axes. */
INLINE void to_places(Matrix m, long terms, Matrix from, Matrix to) {
    _Alignas(64) float half[SIDE][SIDE][WIDTH];
    EACH(j, terms) evaluate(m, terms, from.at + j * from.across, from.down, half[0][j], SIDE * WIDTH);
    EACH(i, SIDE) evaluate(m, terms, half[i][0], WIDTH, to.at + i * to.down, to.across);
}

INLINE void from_places(Matrix m, long terms, Matrix from, Matrix to) {
    _Alignas(64) float half[SIDE][SIDE][WIDTH];
    EACH(j, SIDE) gather(m, terms, from.at + j * from.across, from.down, half[0][j], SIDE * WIDTH);
    EACH(i, terms) gather(m, terms, half[i][0], WIDTH, to.at + i * to.down, to.across);
}

/* How maps are cut up. A canvas holds one image with zeros around it, and a spectrum the transformed tiles
 * of several, as (place, tile, channel). `step` is from one place to the next. It is an odd number of rows,
 * which keeps the places from competing for the same lines of the cache. */
typedef struct { Shape out; long across, tiles, at_once, step, line, canvas; } Tiling;

static Tiling tiling(Shape in, long padding) {
    Shape out = {in.images, in.height + 2 * padding - 2, in.width + 2 * padding - 2};
    long down = (out.height + TILE - 1) / TILE, across = (out.width + TILE - 1) / TILE;
    long tiles = down * across, at_once = (TILES_AT_ONCE + tiles - 1) / tiles;
    long step = (at_once * tiles | 1) * WIDTH, line = (across * TILE + 2) * WIDTH;
    return (Tiling){out, across, tiles, at_once, step, line, (down * TILE + 2) * line};
}

INLINE Matrix tile_on(float *canvas, Tiling t, long tile) {
    return (Matrix){canvas + TILE * (tile / t.across * t.line + tile % t.across * WIDTH), t.line, WIDTH};
}

INLINE Matrix places_of(float *spectrum, long step, long row) {
    return (Matrix){spectrum + row * WIDTH, SIDE * step, step};
}

enum { KERNEL_STEP = (WIDTH + 1) * WIDTH };

INLINE void spread(Matrix m, long side, const float *maps, Shape s, long padding, Tiling t, float *canvas,
                   float *spectrum) {
    EACH(n, s.images) {
        EACH(y, s.height)
            memcpy(canvas + (y + padding) * t.line + padding * WIDTH,
                   maps + (n * s.height + y) * s.width * WIDTH, 4 * s.width * WIDTH);
        EACH(tile, t.tiles)
            to_places(m, side, tile_on(canvas, t, tile), places_of(spectrum, t.step, n * t.tiles + tile));
    }
}

static void spread_input(const Transforms *by, const float *maps, Shape s, long padding, Tiling t,
                         float *canvas, float *spectrum) {
    spread(rows_of(by->input[0], SIDE), SIDE, maps, s, padding, t, canvas, spectrum);
}

/* kernel: (3, 3, in, out) */
int convolve(const Transforms *by, const float *maps, const float *kernel, const float *bias, float *out,
             long images, long height, long width, long padding) {
    Tiling t = tiling((Shape){images, height, width}, padding);
    float *given = room_for(2 * t.canvas + PLACES * (2 * t.step + KERNEL_STEP), t.canvas);
    if (!given) return 1;
    float *made = given + t.canvas, *tiles = made + t.canvas, *products = tiles + PLACES * t.step;
    float *factors = products + PLACES * t.step;
    EACH(c, WIDTH)
        to_places(rows_of(by->kernel[0], 3), 3,
                  (Matrix){(float *)kernel + c * WIDTH, 3 * WIDTH * WIDTH, WIDTH * WIDTH},
                  places_of(factors, KERNEL_STEP, c));
    for (long first = 0; first < images; first += t.at_once) {
        Shape some = {least(t.at_once, images - first), height, width};
        spread_input(by, maps + first * height * width * WIDTH, some, padding, t, given, tiles);
        EACH(p, PLACES)
            product(some.images * t.tiles, WIDTH, WIDTH, rows_of(tiles + p * t.step, WIDTH),
                    rows_of(factors + p * KERNEL_STEP, WIDTH), rows_of(products + p * t.step, WIDTH), 0);
        EACH(n, some.images) {
            EACH(tile, t.tiles)
                from_places(transposed(rows_of(by->output[0], SIDE)), TILE,
                          places_of(products, t.step, n * t.tiles + tile), tile_on(made, t, tile));
            EACH(y, t.out.height) EACH(x, t.out.width) {
                EACH(c, WIDTH) out[c] = made[y * t.line + x * WIDTH + c] + bias[c];
                out += WIDTH;
            }
        }
    }
    free(given);
    return 0;
}

/* `gradient` is that of convolve's output, and `out` is shaped like its kernel. */
int kernel_gradient(const Transforms *by, const float *maps, const float *gradient, float *out, long images,
                    long height, long width, long padding) {
    Tiling t = tiling((Shape){images, height, width}, padding);
    float *given = room_for(2 * t.canvas + PLACES * (2 * t.step + KERNEL_STEP), 2 * t.canvas);
    if (!given) return 1;
    float *made = given + t.canvas, *tiles = made + t.canvas, *products = tiles + PLACES * t.step;
    float *factors = products + PLACES * t.step;
    for (long first = 0; first < images; first += t.at_once) {
        long count = least(t.at_once, images - first);
        spread_input(by, maps + first * height * width * WIDTH, (Shape){count, height, width}, padding, t,
                     given, tiles);
        spread(transposed(rows_of(by->output[0], SIDE)), TILE,
               gradient + first * t.out.height * t.out.width * WIDTH,
               (Shape){count, t.out.height, t.out.width}, 0, t, made, products);
        EACH(p, PLACES)
            product(WIDTH, count * t.tiles, WIDTH, transposed(rows_of(tiles + p * t.step, WIDTH)),
                    rows_of(products + p * t.step, WIDTH), rows_of(factors + p * KERNEL_STEP, WIDTH),
                    first > 0);
    }
    EACH(c, WIDTH)
        from_places(rows_of(by->kernel[0], 3), 3, places_of(factors, KERNEL_STEP, c),
                  (Matrix){out + c * WIDTH, 3 * WIDTH * WIDTH, WIDTH * WIDTH});
    free(given);
    return 0;
}

/* BatchNorm, a 2 x 2 max-pool and ReLU. A winner is one of the four, or -1 where ReLU gave zero. */

typedef struct { float scale[WIDTH], shift[WIDTH]; } Affine;

/* From two rows of `width` pixels to one. As in PyTorch, the first of equals wins, and so does a NaN. */
INLINE void pool_rows(const float *restrict rows, long width, const Affine *restrict norm,
                      float *restrict out, int *restrict winners) {
    EACH(x, width / 2) EACH(c, WIDTH) {
        float best = 0;
        int winner = -1;
        UNROLLED for (int i = 0; i < 4; i++) {
            float value = rows[(i / 2 * width + 2 * x + i % 2) * WIDTH + c];
            if (norm) value = value * norm->scale[c] + norm->shift[c];
            int wins = (value > best) | (value != value);
            best = wins ? value : best, winner = wins ? i : winner;
        }
        out[x * WIDTH + c] = best;
        if (winners) winners[x * WIDTH + c] = winner;
    }
}

/* Adds each channel's sum to out[0], and its sum of squares to out[1]. */
int channel_sums(const float *restrict maps, double (*restrict out)[WIDTH], long pixels) {
    EACH(p, pixels) EACH(c, WIDTH) {
        double value = maps[p * WIDTH + c];
        out[0][c] += value, out[1][c] += value * value;
    }
    return 0;
}

/* In training `norm` is applied first. Otherwise it is NULL, and so is `winners`. */
int pool(const float *maps, const Affine *norm, float *out, int *winners, long images, long height,
         long width) {
    EACH(n, images) EACH(y, height / 2) {
        const float *rows = maps + (n * height + 2 * y) * width * WIDTH;
        long start = (n * (height / 2) + y) * (width / 2) * WIDTH;
        if (norm && winners) pool_rows(rows, width, norm, out + start, winners + start);
        else pool_rows(rows, width, NULL, out + start, NULL);
    }
    return 0;
}

/* Over the winners, adds the sum of the gradient to out[0], and of gradient x (value - mean) to out[1]. */
int winner_sums(const float *restrict maps, const float *restrict mean, const float *restrict gradient,
                const int *restrict winners, double (*restrict out)[WIDTH], long images, long height,
                long width) {
    EACH(n, images) EACH(y, height / 2) EACH(x, width / 2) {
        const float *corner = maps + ((n * height + 2 * y) * width + 2 * x) * WIDTH;
        EACH(c, WIDTH) {
            float own = gradient[c], best = 0;
            UNROLLED for (int i = 0; i < 4; i++)
                best += (winners[c] == i ? 1.0f : 0.0f) * corner[(i / 2 * width + i % 2) * WIDTH + c];
            own = winners[c] < 0 ? 0 : own;
            out[0][c] += own, out[1][c] += own * (best - mean[c]);
        }
        gradient += WIDTH, winners += WIDTH;
    }
    return 0;
}

/* Every value moves the statistics, which gives `through` of it. A winner also has scale x gradient. */
int unpool(const float *restrict maps, const Affine *restrict through, const float *restrict scale,
           const float *restrict gradient, const int *restrict winners, float *restrict out, long images,
           long height, long width) {
    EACH(n, images) EACH(y, height) EACH(x, width) {
        int pooled = y / 2 < height / 2 && x / 2 < width / 2, place = pooled ? y % 2 * 2 + x % 2 : 4;
        long start = pooled ? ((n * (height / 2) + y / 2) * (width / 2) + x / 2) * WIDTH : 0;
        EACH(c, WIDTH) {
            float own = scale[c] * gradient[start + c];
            own = winners[start + c] == place ? own : 0;
            out[c] = maps[c] * through->scale[c] + through->shift[c] + own;
        }
        maps += WIDTH, out += WIDTH;
    }
    return 0;
}

/* The first block. Its images are padded already, and have 1 or 3 channels. */

/* The 3 x 3 patches of some rows, each followed by a 1. */
INLINE void patches_in(long channels, const float *top, long rows, long width, float *patches) {
    EACH(y, rows) EACH(x, width - 2) {
        EACH(i, 3) memcpy(patches + 3 * i * channels, top + ((y + i) * width + x) * channels, 12 * channels);
        patches[9 * channels] = 1, patches += PATCH;
    }
}

static void cut_patches(const float *pixels, long row, long rows, long width, long channels, float *patches) {
    if (channels == 1) patches_in(1, pixels + row * width, rows, width, patches);
    else patches_in(3, pixels + row * width * 3, rows, width, patches);
}

/* Adds the products of the patches' values, two by two, to `out`: (PATCH, PATCH). */
int patch_products(const float *pixels, double *out, long images, long height, long width, long channels) {
    long values = 9 * channels + 1;
    float *sums = room_for((PATCH + width) * PATCH, (PATCH + width) * PATCH);
    if (!sums) return 1;
    Matrix patches = rows_of(sums + PATCH * PATCH, PATCH);
    EACH(n, images) EACH(y, height - 2) {
        cut_patches(pixels, n * height + y, 1, width, channels, patches.at);
        product(values, width - 2, values, transposed(patches), patches, rows_of(sums, PATCH), 0);
        EACH(i, values * PATCH) out[i] += sums[i];
    }
    free(sums);
    return 0;
}

/* Convolves and pools two rows at a time, so the large maps never exist. kernel: (a patch and the 1, out) */
int first_block(const float *pixels, const float *kernel, float *out, int *winners, long images, long height,
                long width, long channels) {
    long columns = width - 2, pairs = (height - 2) / 2;
    float *rows = room_for(2 * columns * (WIDTH + PATCH), 2 * columns * WIDTH);
    if (!rows) return 1;
    Matrix patches = rows_of(rows + 2 * columns * WIDTH, PATCH);
    EACH(n, images) EACH(y, pairs) {
        cut_patches(pixels, n * height + 2 * y, 2, width, channels, patches.at);
        product(2 * columns, 9 * channels + 1, WIDTH, patches, rows_of(kernel, WIDTH),
                rows_of(rows, WIDTH), 0);
        long start = (n * pairs + y) * (columns / 2) * WIDTH;
        if (winners) pool_rows(rows, columns, NULL, out + start, winners + start);
        else pool_rows(rows, columns, NULL, out + start, NULL);
    }
    free(rows);
    return 0;
}

/* Adds each image's share to its own part of `out`: (images, a patch and the 1, out). */
int first_gradient(const float *pixels, const float *gradient, const int *winners, float *out, long images,
                   long height, long width, long channels) {
    long columns = width - 2, pairs = (height - 2) / 2, values = 9 * channels + 1;
    float *rows = room_for(2 * columns * (WIDTH + PATCH), 2 * columns * WIDTH);
    if (!rows) return 1;
    Matrix patches = rows_of(rows + 2 * columns * WIDTH, PATCH);
    EACH(n, images) EACH(y, pairs) {
        cut_patches(pixels, n * height + 2 * y, 2, width, channels, patches.at);
        EACH(x, columns / 2) {
            for (int i = 0; i < 4; i++) EACH(c, WIDTH) {
                float own = gradient[c];
                rows[(i / 2 * columns + 2 * x + i % 2) * WIDTH + c] = winners[c] == i ? own : 0;
            }
            gradient += WIDTH, winners += WIDTH;
        }
        product(values, 2 * columns, WIDTH, transposed(patches), rows_of(rows, WIDTH),
                rows_of(out + n * values * WIDTH, WIDTH), 1);
    }
    free(rows);
    return 0;
}
