/* What the engine asks of Linux and macOS: memory, file reads and the time. */
#ifndef SD_SYSTEM_H
#define SD_SYSTEM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { SD_READ_ALIGN = 4096, SD_HUGE_PAGE = 2 << 20, SD_SHORT_FILE = -1 };

typedef struct {
    int buffered, uncached; /* `uncached` is -1 where the file system refuses */
} sd_file;

static inline size_t sd_round_up(size_t size, size_t unit) { return (size + unit - 1) / unit * unit; }
static inline int sd_min(int a, int b) { return a < b ? a : b; }
static inline int sd_max(int a, int b) { return a > b ? a : b; }

/* Address space that takes memory, in huge pages where offered, as it is touched. NULL if none. */
void *sd_reserve(size_t size);
void sd_unreserve(void *memory, size_t size);
/* Gives whole pages of a reservation back to the system. */
void sd_discard(void *memory, size_t size);
/* Keeps memory out of macOS's compressor, as far as the system allows. */
void sd_keep_resident(void *memory, size_t size);
size_t sd_page_size(void);

/* These return 0, an errno value or SD_SHORT_FILE. */
int sd_file_open(sd_file *file, const char *path);
int sd_file_read(const sd_file *file, int64_t offset, size_t size, uint8_t *to);
/* Past the page cache. The bytes land at *data inside `buffer`, which is aligned to SD_READ_ALIGN
 * and holds twice that more than `size`. */
int sd_file_read_uncached(const sd_file *file, int64_t offset, size_t size, uint8_t *buffer,
                          const uint8_t **data);
void sd_file_close(sd_file *file);
const char *sd_file_error(int error);

/* Asks for a performance core for the calling thread, where the system takes such a hint. */
void sd_prefer_fast_core(void);
/* Lets other threads go before the calling one, for the rest of its life. */
void sd_give_way(void);
int64_t sd_nanoseconds(void);

#endif
