/* A stand-in for libnvidia-ml.so.1, so that the real binding runs against C.
 *
 * Every card is an A40 that hosts vGPUs. FAKE_NVML_CARDS and FAKE_NVML_VGPUS say how many, and
 * FAKE_NVML_TROUBLE is one of the words below. All are read at each call. What is not here is
 * missing from the library, as in an older driver.
 */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef unsigned int uint;
typedef unsigned long long big;
typedef uintptr_t device;

enum { OK, UNINITIALIZED, NOT_SUPPORTED = 3, NOT_FOUND = 6, TOO_SMALL, LOST = 15, MISMATCH = 18 };
enum { FIRST_BUS = 0x1a, MIG_DEVICE = 1000 };
#define GIB (1ULL << 30)

static int opened;

static uint setting(const char *name, uint otherwise) {
    const char *text = getenv(name);
    return text ? (uint)atoi(text) : otherwise;
}

static int trouble(const char *word) {
    const char *text = getenv("FAKE_NVML_TROUBLE");
    return text && !strcmp(text, word);
}

/* Trouble with a card is always with the first. */
static int first(device card, const char *word) { return card == 1 && trouble(word); }

int times_open(void) { return opened; }

int nvmlInitWithFlags(uint flags) {
    if (trouble("mismatch")) return MISMATCH;
    if (trouble("hang")) sleep(60);
    opened++;
    return OK;
}

int nvmlShutdown(void) { return opened-- ? OK : UNINITIALIZED; }
const char *nvmlErrorString(int code) { return "an error"; }
int nvmlSystemGetDriverVersion(char *out, uint size) { return !strcpy(out, "580.65.05"); }
int nvmlDeviceGetCount_v2(uint *out) { return *out = setting("FAKE_NVML_CARDS", 2), OK; }

int nvmlDeviceGetHandleByIndex_v2(uint index, device *out) {
    *out = index + 1;
    return !opened ? UNINITIALIZED : first(*out, "lost") ? LOST : OK;
}

int nvmlDeviceGetHandleByPciBusId_v2(const char *id, device *out) {
    return nvmlDeviceGetHandleByIndex_v2(strtoul(strchr(id, ':') + 1, NULL, 16) - FIRST_BUS, out);
}

struct pci { char legacy[16]; uint numbers[5]; char id[32]; };
int nvmlDeviceGetPciInfo_v3(device card, struct pci *out) {
    sprintf(out->id, "00000000:%02X:00.0", (uint)card - 1 + FIRST_BUS);
    return OK;
}

int nvmlDeviceGetName(device card, char *out, uint size) {
    return !strcpy(out, card < MIG_DEVICE ? "NVIDIA A40" : "NVIDIA A40 MIG 1g.10gb");
}

int nvmlDeviceGetUUID(device card, char *out, uint size) {
    return sprintf(out, "GPU-%u", (uint)card) < 0;
}

#define VALUE(name, type, value) \
    int nvml##name(device card, type *out) { return *out = (value), OK; }
#define BY_KIND(name, value) \
    int nvml##name(device card, uint kind, uint *out) { return *out = (value), OK; }
#define PAIR(name, one, other) \
    int nvml##name(device card, uint *a, uint *b) { return *a = (one), *b = (other), OK; }

VALUE(DeviceGetVirtualizationMode, uint, trouble("guest") ? 2 : 3)
VALUE(DeviceGetPowerUsage, uint, 123456)
VALUE(DeviceGetEnforcedPowerLimit, uint, 250000)
VALUE(DeviceGetPowerManagementDefaultLimit, uint, 300000)
VALUE(DeviceGetTotalEnergyConsumption, big, 9000000000ULL)
VALUE(DeviceGetPcieReplayCounter, uint, 4)
VALUE(DeviceGetCurrentClocksThrottleReasons, big, first(card, "hot") ? 0x48 : 0x4)
VALUE(DeviceGetMaxMigDeviceCount, uint, 7)
VALUE(DeviceGetGpuInstanceId, uint, card - MIG_DEVICE + 3)
VALUE(DeviceGetComputeInstanceId, uint, 0)
BY_KIND(DeviceGetTemperature, 60 + card)
BY_KIND(DeviceGetTemperatureThreshold, kind == 0 ? 98 : kind == 1 ? 95 : 0)
BY_KIND(DeviceGetClockInfo, kind == 2 ? 7250 : 1740)
PAIR(DeviceGetPowerManagementLimitConstraints, 100000, 300000)
PAIR(DeviceGetEncoderUtilization, 12, 167000)
PAIR(DeviceGetDecoderUtilization, 3, 167000)
PAIR(DeviceGetEccMode, 1, 1)
PAIR(DeviceGetMigMode, first(card, "mig"), 0)

int nvmlDeviceGetFanSpeed(device card, uint *out) { return NOT_SUPPORTED; }
int nvmlDeviceGetUtilizationRates(device card, uint *out) { return out[0] = 42, out[1] = 7, OK; }

int nvmlDeviceGetMigDeviceHandleByIndex(device card, uint index, device *out) {
    return *out = MIG_DEVICE + index, index < 2 ? OK : NOT_FOUND;
}

struct memory { uint version; big total, reserved, free, used; };
int nvmlDeviceGetMemoryInfo_v2(device card, struct memory *out) {
    out->total = (card < MIG_DEVICE ? 48 : 10) * GIB;
    out->used = 6 * GIB;
    return OK;
}

int nvmlDeviceGetTotalEccErrors(device card, uint uncorrected, uint lifetime, big *out) {
    *out = uncorrected ? lifetime + first(card, "ecc") : 5 + 10 * lifetime;
    return OK;
}

int nvmlDeviceGetRemappedRows(device card, uint *corrected, uint *other, uint *due, uint *failed) {
    return *corrected = 2, *other = 1, *due = 0, *failed = first(card, "remap"), OK;
}

struct field { uint id, scope; big time, latency; uint type, result; big value; };
int nvmlDeviceGetFieldValues(device card, int count, struct field *out) {
    if (out->id == 230) out->value = first(card, "reset");
    else out->result = NOT_SUPPORTED;
    return OK;
}

struct feature { uint code, state; char info[128], product[128]; uint enabled, expiry[4]; };
struct features { int supported; uint count; struct feature each[3]; };
int nvmlDeviceGetGridLicensableFeatures_v4(device card, struct features *out) {
    out->supported = out->count = out->each[0].enabled = 1;
    out->each[0].state = card != 1;
    return OK;
}

int nvmlDeviceGetEncoderStats(device card, uint *sessions, uint *fps, uint *latency) {
    return *sessions = 2, *fps = 60, *latency = 1500, OK;
}

int nvmlDeviceGetFBCStats(device card, uint *out) {
    return out[0] = 1, out[1] = 30, out[2] = 2500, OK;
}

static int room_for_vgpus(uint *count) {
    uint room = *count;
    *count = setting("FAKE_NVML_VGPUS", 3);
    return room < *count ? TOO_SMALL : OK;
}

int nvmlDeviceGetActiveVgpus(device card, uint *count, uint *out) {
    if (room_for_vgpus(count)) return TOO_SMALL;
    for (uint i = 0; i < *count; i++) out[i] = card * 100 + i;
    return OK;
}

struct sample { uint vgpu; big time, gpu, memory, encoder, decoder; };
int nvmlDeviceGetVgpuUtilization(device card, big since, uint *type, uint *count,
                                 struct sample *out) {
    if (room_for_vgpus(count)) return TOO_SMALL;
    for (uint i = 0; i < *count; i++) out[i] = (struct sample){card * 100 + i, 1, 10 + i, 5, 2, 1};
    return OK;
}

int nvmlVgpuInstanceGetType(uint vgpu, uint *out) { return *out = 561, OK; }
int nvmlVgpuTypeGetName(uint type, char *out, uint *size) { return !strcpy(out, "NVIDIA A40-8Q"); }
int nvmlVgpuTypeGetFramebufferSize(uint type, big *out) { return *out = 8 * GIB, OK; }
int nvmlVgpuInstanceGetFbUsage(uint vgpu, big *out) { return *out = 5 * GIB, OK; }
int nvmlVgpuInstanceGetFBCStats(uint vgpu, uint *out) { return nvmlDeviceGetFBCStats(0, out); }

int nvmlVgpuInstanceGetEncoderStats(uint vgpu, uint *sessions, uint *fps, uint *latency) {
    return nvmlDeviceGetEncoderStats(0, sessions, fps, latency);
}

int nvmlVgpuInstanceGetVmID(uint vgpu, char *out, uint size, uint *type) {
    *type = 1;
    return sprintf(out, "00000000-0000-4000-8000-%012u", vgpu) < 0;
}

/* A card's first vGPU is unlicensed, and the guest of its second has not started its driver. */
struct licence { uint8_t held; uint expiry[4], state; };
int nvmlVgpuInstanceGetLicenseInfo_v2(uint vgpu, struct licence *out) {
    out->held = vgpu % 100 > 1;
    out->state = out->held ? 5 : vgpu % 100 ? 1 : 3;
    return OK;
}
