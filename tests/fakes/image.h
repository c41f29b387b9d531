/* What NVRTC's stand-in gives as a cubin, and the driver's loads: this header, the options but for
 * the architecture (one to a line), the source, and a shared object of the host. */
#ifndef DREF_TESTS_FAKES_IMAGE_H
#define DREF_TESTS_FAKES_IMAGE_H

#include "common/map.h"

/* Its number changes whenever this file or machine.h does. */
#define FAKE_IMAGE_MAGIC "\177ELF of a fake 4"

typedef struct fake_image {
    char magic[sizeof FAKE_IMAGE_MAGIC - 1];
    uint64_t architecture; /* 80 for sm_80 */
    uint64_t audited;
    uint64_t options_size;
    uint64_t source_size;
    uint64_t object_size;
    uint64_t checksum; /* of all that follows */
} fake_image;

static inline size_t fake_image_body_size(const fake_image *image)
{
    return image->options_size + image->source_size + image->object_size;
}

#endif
