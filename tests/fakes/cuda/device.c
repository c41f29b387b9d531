/* cuInit, and the devices that it finds. */
#include <ctype.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/config.h"
#include "tests/fakes/cuda/state.h"
#include "tests/fakes/machine.h"

enum {
    FIRST_BUS = 0x1a
};

static fake_device devices[FAKE_MAX_DEVICES];
static int device_count;
static bool forked;

bool fake_is_initialised(void)
{
    return device_count > 0 && !forked;
}

fake_device *fake_device_at(int ordinal)
{
    return ordinal >= 0 && ordinal < device_count ? &devices[ordinal] : NULL;
}

static CUuuid card_uuid(int card)
{
    CUuuid uuid;
    size_t step = 0x1d + (size_t)fake_setting("DREF_FAKE_BATCH", 0, 0, INT8_MAX);
    for (size_t i = 0; i < sizeof uuid.bytes; i++)
        uuid.bytes[i] = (char)(0xf0 + card + step * i);
    return uuid;
}

static bool uuid_starts_with(int card, const char *prefix, size_t length)
{
    char text[48] = "GPU";
    CUuuid uuid = card_uuid(card);
    for (size_t i = 0; i < sizeof uuid.bytes; i++) {
        bool dash = i == 0 || i == 4 || i == 6 || i == 8 || i == 10;
        sprintf(text + strlen(text), "%s%02x", dash ? "-" : "", (unsigned char)uuid.bytes[i]);
    }
    return strncmp(text, prefix, length) == 0;
}

/* The card that an item of CUDA_VISIBLE_DEVICES names, or -1. */
static int find_card(const char *item, int cards)
{
    if (isdigit((unsigned char)*item)) {
        long card = strtol(item, NULL, 10);
        return card < cards ? (int)card : -1;
    }

    size_t length = strcspn(item, ",");
    for (int card = 0; card < cards && length >= strlen("GPU-f0"); card++) {
        if (uuid_starts_with(card, item, length))
            return card;
    }
    return -1;
}

static void add_device(int card)
{
    uint64_t memory_size = UINT64_C(4) << 30;
    const char *size = dref_config_text("DREF_FAKE_MEMORY");
    dref_error err;
    if (size && dref_config_size("DREF_FAKE_MEMORY", size, &memory_size, &err) != DREF_OK)
        fake_misuse("%s", err.message);

    devices[device_count] = (fake_device){
        .ordinal = device_count,
        .card = card,
        .architecture = card % 2 ? 80 : 90,
        .shared_limit = card % 2 ? 163 * 1024 : FAKE_MAX_SHARED,
        .memory_size = memory_size,
        .context = (CUcontext)&devices[device_count],
    };
    device_count++;
}

/* The list ends at its first bad item, and one that repeats a card is refused. */
static CUresult add_visible_devices(const char *list, int cards)
{
    unsigned seen = 0;
    for (const char *item = list; *item; item += strcspn(item, ","), item += *item == ',') {
        int card = find_card(item, cards);
        if (card < 0)
            break;
        if (seen & 1U << card) {
            device_count = 0;
            return CUDA_ERROR_INVALID_DEVICE;
        }
        seen |= 1U << card;
        add_device(card);
    }
    return device_count ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

static void leave_child_without_driver(void)
{
    forked = true;
    fake_unlock();
}

static CUresult find_devices(void)
{
    pthread_atfork(fake_lock, fake_unlock, leave_child_without_driver);
    int cards = (int)fake_setting("DREF_FAKE_DEVICES", 4, 0, FAKE_MAX_DEVICES);
    const char *list = getenv("CUDA_VISIBLE_DEVICES");
    if (list)
        return add_visible_devices(list, cards);

    for (int card = 0; card < cards; card++)
        add_device(card);
    return cards ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult cuInit(unsigned flags)
{
    static CUresult outcome = CUDA_ERROR_NOT_INITIALIZED;
    FAKE_ENTER(FAKE_NEEDS_NOTHING);
    if (flags != 0)
        return CUDA_ERROR_INVALID_VALUE;
    if (forked)
        return CUDA_ERROR_NOT_INITIALIZED;

    if (outcome == CUDA_ERROR_NOT_INITIALIZED)
        outcome = find_devices();
    return outcome;
}

CUresult cuDriverGetVersion(int *out_version)
{
    FAKE_ENTER(FAKE_NEEDS_NOTHING);
    *out_version = (int)fake_setting("DREF_FAKE_DRIVER_VERSION", CUDA_VERSION, 0, INT32_MAX);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *out_count)
{
    FAKE_ENTER(FAKE_NEEDS_INIT);
    *out_count = device_count;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *out_device, int ordinal)
{
    FAKE_ENTER(FAKE_NEEDS_INIT);
    if (!fake_device_at(ordinal))
        return CUDA_ERROR_INVALID_DEVICE;
    *out_device = ordinal;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int capacity, CUdevice ordinal)
{
    FAKE_ENTER(FAKE_NEEDS_INIT);
    const fake_device *device = fake_device_at(ordinal);
    if (!device)
        return CUDA_ERROR_INVALID_DEVICE;
    if (capacity <= 0)
        return CUDA_ERROR_INVALID_VALUE;
    snprintf(name, (size_t)capacity, "Fake GPU sm_%d", device->architecture);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid(CUuuid *out_uuid, CUdevice ordinal)
{
    FAKE_ENTER(FAKE_NEEDS_INIT);
    const fake_device *device = fake_device_at(ordinal);
    if (!device)
        return CUDA_ERROR_INVALID_DEVICE;
    *out_uuid = card_uuid(device->card);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetPCIBusId(char *id, int capacity, CUdevice ordinal)
{
    FAKE_ENTER(FAKE_NEEDS_INIT);
    const fake_device *device = fake_device_at(ordinal);
    if (!device)
        return CUDA_ERROR_INVALID_DEVICE;
    if (capacity < (int)sizeof "0000:00:00.0")
        return CUDA_ERROR_INVALID_VALUE;
    snprintf(id, (size_t)capacity, "0000:%02X:00.0", FIRST_BUS + device->card);
    return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t *out_size, CUdevice ordinal)
{
    FAKE_ENTER(FAKE_NEEDS_INIT);
    const fake_device *device = fake_device_at(ordinal);
    if (!device)
        return CUDA_ERROR_INVALID_DEVICE;
    *out_size = device->memory_size;
    return CUDA_SUCCESS;
}

static int attribute_value(const fake_device *device, CUdevice_attribute attribute)
{
    switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
        return device->architecture / 10;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
        return device->architecture % 10;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
        return (int)fake_setting("DREF_FAKE_MULTIPROCESSORS", 4, 1, 1024);
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR:
        return 2 * FAKE_MAX_THREADS;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X:
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y:
        return FAKE_MAX_THREADS;
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z:
        return 64;
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X:
    case CU_DEVICE_ATTRIBUTE_MAX_PITCH:
        return INT32_MAX;
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y:
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z:
        return UINT16_MAX;
    case CU_DEVICE_ATTRIBUTE_WARP_SIZE:
        return FAKE_WARP_SIZE;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK:
        return FAKE_DEFAULT_SHARED;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN:
        return device->shared_limit;
    case CU_DEVICE_ATTRIBUTE_PCI_BUS_ID:
        return FIRST_BUS + device->card;
    case CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID:
    case CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID:
    case CU_DEVICE_ATTRIBUTE_COMPUTE_MODE:
    case CU_DEVICE_ATTRIBUTE_INTEGRATED:
        return 0;
    case CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED:
        return !dref_config_flag("DREF_FAKE_NO_POOLS");
    case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING:
    case CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY:
        return 1;
    default:
        fake_misuse("the stand-in lacks device attribute %d", (int)attribute);
    }
}

CUresult cuDeviceGetAttribute(int *out_value, CUdevice_attribute attribute, CUdevice ordinal)
{
    FAKE_ENTER(FAKE_NEEDS_INIT);
    const fake_device *device = fake_device_at(ordinal);
    if (!device)
        return CUDA_ERROR_INVALID_DEVICE;
    *out_value = attribute_value(device, attribute);
    return CUDA_SUCCESS;
}
