/*
 * The list of devices: one for each network interface that SOFTVERBS_ADDR names, or else one. Making it
 * starts nothing and keeps no descriptor, since many programs list devices and never open one.
 * Package hostaddr reads the same setting for the engine.
 */
#include "library.h"

#include <arpa/inet.h>
#include <endian.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netpacket/packet.h>

/* Linux's, which <net/if.h> lacks. It says that an interface has a carrier. */
enum { FLAG_LOWER_UP = 1 << 16 };

static struct sv_device devices[SV_MAX_DEVICES];

struct address {
	int family;
	size_t size;
	uint8_t bytes[16];
};

/* A GUID is the vendor's ID and a hash, FNV-1a, so that every process gives a device the same one. */
static uint64_t guid_of(const void *key, size_t size)
{
	uint64_t hash = 0xcbf29ce484222325;

	for (size_t i = 0; i < size; i++)
		hash = (hash ^ ((const uint8_t *)key)[i]) * 0x100000001b3;
	return htobe64((uint64_t)SV_VENDOR_ID << 40 | hash >> 24);
}

static struct sv_device *add_device(unsigned interface_index, uint64_t guid)
{
	int index = sv_process.device_count++;
	struct sv_device *added = &devices[index];

	*added = (struct sv_device){.device.node_type = IBV_NODE_CA, .index = index, .interface_index = interface_index, .guid = guid};
	sprintf(added->device.name, "softverbs%d", index);
	sprintf(added->device.dev_name, "uverbs%d", index);
	sprintf(added->device.dev_path, "/sys/class/infiniband_verbs/uverbs%d", index);
	sprintf(added->device.ibdev_path, "/sys/class/infiniband/softverbs%d", index);
	added->cm_context = sv_new_cm_context(added);
	return added;
}

/* Gives an item of the setting to its interface's device, which the first one makes. */
static bool add_item(unsigned interface_index, const char *item, uint64_t guid)
{
	struct sv_device *device = NULL;
	char *joined;

	for (int i = 0; i < sv_process.device_count; i++)
		if (devices[i].interface_index == interface_index)
			device = &devices[i];
	if (!interface_index || (!device && sv_process.device_count == SV_MAX_DEVICES))
		return false;
	if (!device)
		device = add_device(interface_index, guid);
	if (asprintf(&joined, "%s%s%s", device->addrs ?: "", device->addrs ? "," : "", item) < 0)
		return false;
	free(device->addrs);
	device->addrs = joined;
	return true;
}

static bool is_ip(const struct ifaddrs *entry)
{
	return entry->ifa_addr && (entry->ifa_addr->sa_family == AF_INET || entry->ifa_addr->sa_family == AF_INET6);
}

/* The interface's own entry has its index and its hardware address. */
static const struct sockaddr_ll *link_of(const struct ifaddrs *entry)
{
	return entry->ifa_addr && entry->ifa_addr->sa_family == AF_PACKET ? (const struct sockaddr_ll *)entry->ifa_addr : NULL;
}

static bool add_interface(const struct ifaddrs *all, const char *name)
{
	struct {
		char name[IF_NAMESIZE];
		uint8_t hardware[8];
	} key = {0};

	for (; all; all = all->ifa_next) {
		if (strcmp(all->ifa_name, name) || is_ip(all))
			continue;
		memcpy(key.name, name, strnlen(name, sizeof key.name));
		if (link_of(all))
			memcpy(key.hardware, link_of(all)->sll_addr, sizeof key.hardware);
		return add_item(if_nametoindex(name), name, guid_of(&key, sizeof key));
	}
	return false;
}

static bool has_address(const struct ifaddrs *all, const char *name)
{
	/* An IPv4 address may have a label, such as eth0:1, which if_nametoindex sees through. */
	for (unsigned index = if_nametoindex(name); all; all = all->ifa_next)
		if (is_ip(all) && if_nametoindex(all->ifa_name) == index)
			return true;
	return false;
}

/* Adds each interface that is up and has an address. Loopback counts only if it is the only one. */
static bool add_all(const struct ifaddrs *all)
{
	const unsigned up = IFF_UP | FLAG_LOWER_UP;
	bool found = false;

	for (int loopback = 0; loopback <= 1 && !found; loopback++)
		for (const struct ifaddrs *entry = all; entry; entry = entry->ifa_next)
			if (!is_ip(entry) && (entry->ifa_flags & up) == up && !(entry->ifa_flags & IFF_LOOPBACK) == !loopback &&
			    has_address(all, entry->ifa_name))
				found |= add_interface(all, entry->ifa_name);
	return found;
}

/* Reads an IP address without its zone. One that is mapped into IPv6 comes out as IPv4. */
static bool parse_address(const char *item, struct address *address)
{
	char text[INET6_ADDRSTRLEN];
	struct in6_addr v6;

	snprintf(text, sizeof text, "%.*s", (int)strcspn(item, "%"), item);
	*address = (struct address){AF_INET, 4};
	if (inet_pton(AF_INET, text, address->bytes) == 1)
		return true;
	if (inet_pton(AF_INET6, text, &v6) != 1)
		return false;
	if (!IN6_IS_ADDR_V4MAPPED(&v6))
		*address = (struct address){AF_INET6, 16};
	memcpy(address->bytes, v6.s6_addr + sizeof v6 - address->size, address->size);
	return true;
}

/* A loopback interface answers to the whole of an IPv4 network. */
static bool answers_to(const struct ifaddrs *entry, const struct address *address)
{
	uint32_t wanted, mask = UINT32_MAX;

	if (!is_ip(entry) || entry->ifa_addr->sa_family != address->family)
		return false;
	if (address->family == AF_INET6)
		return !memcmp(&((struct sockaddr_in6 *)entry->ifa_addr)->sin6_addr, address->bytes, address->size);
	if (entry->ifa_flags & IFF_LOOPBACK)
		mask = ((struct sockaddr_in *)entry->ifa_netmask)->sin_addr.s_addr;
	memcpy(&wanted, address->bytes, sizeof wanted);
	return !((((struct sockaddr_in *)entry->ifa_addr)->sin_addr.s_addr ^ wanted) & mask);
}

static bool add_named(const struct ifaddrs *all, const char *item)
{
	struct address address;

	if (!strcmp(item, "all"))
		return add_all(all);
	if (!parse_address(item, &address))
		return add_interface(all, item);
	const char *zone = strchr(item, '%');
	for (; all; all = all->ifa_next) {
		if (!answers_to(all, &address))
			continue;
		unsigned index = if_nametoindex(all->ifa_name);
		if (!zone || !strcmp(zone + 1, all->ifa_name) || strtoul(zone + 1, NULL, 10) == index)
			return add_item(index, item, guid_of(address.bytes, address.size));
	}
	return false;
}

static bool add_setting(const char *setting)
{
	struct ifaddrs *all;
	char *copy = strdup(setting), *rest = copy;
	bool found = copy && !getifaddrs(&all);

	if (found) {
		while (found && rest)
			found = add_named(all, strsep(&rest, ","));
		freeifaddrs(all);
	}
	free(copy);
	return found;
}

static void list_devices(void)
{
	const char *setting = sv_getenv("SOFTVERBS_ADDR");
	bool named = setting && *setting;
	int saved = errno;

	sv_process.devices = devices;
	if (!named || !add_setting(setting)) {
		/* If the setting is bad, opening this one device says why. */
		struct address first = {AF_INET, 4, {127, 0, 0, 1}};
		while (sv_process.device_count)
			free(devices[--sv_process.device_count].addrs);
		if (named)
			parse_address(setting, &first);
		add_device(0, guid_of(first.bytes, first.size))->addrs = named ? strdup(setting) : NULL;
	}
	errno = saved;
}

void sv_list_devices(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, list_devices);
}

bool sv_device_exists(const struct sv_device *device)
{
	char name[IF_NAMESIZE];

	return !device->interface_index || if_indextoname(device->interface_index, name) || errno != ENXIO;
}

PUBLIC struct ibv_device **ibv_get_device_list(int *count)
{
	int listed = 0;

	sv_list_devices();
	int error = SV_INJECT("ibv_get_device_list");
	/* Only the engine can say what is wrong with a setting. */
	if (!error && devices[0].addrs && !devices[0].interface_index)
		error = SV_CALL(open_context, devices[0].cm_context);
	struct ibv_device **list = error ? NULL : calloc(sv_process.device_count + 1, sizeof *list);
	for (int i = 0; list && i < sv_process.device_count; i++)
		if (sv_device_exists(&devices[i]))
			list[listed++] = &devices[i].device;
	if (count)
		*count = listed;
	return sv_pointer(error, list);
}

PUBLIC void ibv_free_device_list(struct ibv_device **list) { free(list); }
PUBLIC const char *ibv_get_device_name(struct ibv_device *device) { return device->name; }
PUBLIC int ibv_get_device_index(struct ibv_device *device) { return ((struct sv_device *)device)->index; }
PUBLIC uint64_t ibv_get_device_guid(struct ibv_device *device) { return ((struct sv_device *)device)->guid; }
