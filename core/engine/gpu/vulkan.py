"""How much memory a card has left, which wgpu does not tell, asked of Vulkan itself."""

import ctypes
import sys
from ctypes import byref, c_uint32, c_uint64, c_void_p

LIBRARY = "vulkan-1.dll" if sys.platform == "win32" else "libvulkan.so.1"
# From vulkan_core.h.
APPLICATION_INFO, INSTANCE_INFO, MEMORY_PROPERTIES, MEMORY_BUDGET = 0, 1, 1000059006, 1000237000
VERSION_1_1, DEVICE_LOCAL = 1 << 22 | 1 << 12, 1
MOST_CARDS, MOST_HEAPS, MOST_TYPES = 64, 16, 32
PROPERTIES_WORDS = 256  # more than VkPhysicalDeviceProperties has; its third and fourth name the card
HEAD = (("type", c_uint32), ("next", c_void_p))


class Application(ctypes.Structure):
    _fields_ = (
        *HEAD,
        ("name", c_void_p),
        ("version", c_uint32),
        ("engine", c_void_p),
        ("_", c_uint32),
        ("api", c_uint32),
    )


class InstanceInfo(ctypes.Structure):
    _fields_ = (*HEAD, ("flags", c_uint32), ("application", c_void_p), ("layers_and_extensions", c_uint64 * 4))


class Heap(ctypes.Structure):
    _fields_ = (("size", c_uint64), ("flags", c_uint32))


class MemoryProperties(ctypes.Structure):
    _fields_ = (*HEAD, ("types", c_uint32 * (1 + 2 * MOST_TYPES)), ("count", c_uint32), ("heaps", Heap * MOST_HEAPS))


class MemoryBudget(ctypes.Structure):
    _fields_ = (*HEAD, ("allowed", c_uint64 * MOST_HEAPS), ("used", c_uint64 * MOST_HEAPS))


def free_memory(vendor_id: int, device_id: int) -> int:
    """Return what this process may still take of the card's largest heap. A driver without budgets gives its size."""
    vulkan, instance = ctypes.CDLL(LIBRARY), c_void_p()
    application = Application(APPLICATION_INFO, api=VERSION_1_1)
    if vulkan.vkCreateInstance(
        byref(InstanceInfo(INSTANCE_INFO, application=ctypes.addressof(application))), None, byref(instance)
    ):
        return 0
    count, cards, free = c_uint32(MOST_CARDS), (c_void_p * MOST_CARDS)(), [0]
    vulkan.vkEnumeratePhysicalDevices(instance, byref(count), cards)
    for card in map(c_void_p, cards[: count.value]):
        properties, budget = (c_uint32 * PROPERTIES_WORDS)(), MemoryBudget(MEMORY_BUDGET)
        vulkan.vkGetPhysicalDeviceProperties(card, properties)
        if properties[2:4] == [vendor_id, device_id]:
            found = MemoryProperties(MEMORY_PROPERTIES, ctypes.addressof(budget))
            vulkan.vkGetPhysicalDeviceMemoryProperties2(card, byref(found))
            heaps = zip(found.heaps[: found.count], budget.allowed, budget.used, strict=False)
            free += [(allowed or heap.size) - used for heap, allowed, used in heaps if heap.flags & DEVICE_LOCAL]
    vulkan.vkDestroyInstance(instance, None)
    return max(free)
