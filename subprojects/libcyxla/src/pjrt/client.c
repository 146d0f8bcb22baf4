#include "pjrt/client.h"

static cyxla_status convert_setting(const cyxla_setting *given, pjrt_NamedValue *out) {
  cyxla_setting setting;
  CX_TRY(cx_read_struct("cyxla_setting", given, &setting, sizeof setting));
  CX_REQUIRE(setting.name);
  *out = (pjrt_NamedValue){.struct_size = sizeof *out,
                           .name = setting.name,
                           .name_size = strlen(setting.name),
                           .value_size = 1};
  switch (setting.kind) {
    case CYXLA_STRING:
      CX_REQUIRE(setting.string);
      out->type = PJRT_STRING;
      out->string_value = setting.string;
      out->value_size = strlen(setting.string);
      break;
    case CYXLA_INTEGER:
      out->type = PJRT_INT64;
      out->int64_value = setting.integer;
      break;
    case CYXLA_INTEGERS:
      CX_REQUIRE(setting.integers || !setting.integer);
      if (setting.integer < 0)
        return cx_fail(CYXLA_INVALID_ARGUMENT,
                       "The setting '%s' has a negative length. Put its length in `integer`.",
                       setting.name);
      out->type = PJRT_INT64_LIST;
      out->int64_array_value = setting.integers;
      out->value_size = (size_t)setting.integer;
      break;
    case CYXLA_REAL:
      out->type = PJRT_FLOAT;
      out->float_value = (float)setting.real;
      break;
    case CYXLA_FLAG:
      out->type = PJRT_BOOL;
      out->bool_value = setting.integer != 0;
      break;
    default:
      return cx_fail(CYXLA_INVALID_ARGUMENT, "The setting '%s' has the unknown kind %d.",
                     setting.name, setting.kind);
  }
  return CYXLA_OK;
}

static cyxla_status create(cyxla_client *client, const cyxla_client_options *options) {
  const cx_plugin *plugin = client->plugin;
  /* Left to itself, a GPU's client takes three quarters of the device's memory. */
  cyxla_setting modest = {sizeof modest, .name = "preallocate", .kind = CYXLA_FLAG};
  bool add_modest = cx_plugin_extension(plugin, PJRT_GPU_CUSTOM_CALL_EXTENSION, 0);
  pjrt_NamedValue *values;
  size_t count = 0;
  CX_REQUIRE(options->settings || !options->setting_count);
  CX_NEW(values, &client->arena, options->setting_count + 1);
  for (; count < options->setting_count; count++) {
    const char *setting = (const char *)options->settings + count * options->settings->struct_size;
    CX_TRY(convert_setting((const cyxla_setting *)setting, &values[count]));
    if (!strcmp(values[count].name, modest.name)) add_modest = false;
  }
  if (add_modest) CX_TRY(convert_setting(&modest, &values[count++]));
  CX_ARGUMENTS(Client_Create, arguments, .create_options = values, .num_options = count);
  CX_TRY(CX_PJRT(plugin, Client_Create, arguments));
  client->handle = arguments.client;
  return CYXLA_OK;
}

static cyxla_status list_devices(cyxla_client *client) {
  const cx_plugin *plugin = client->plugin;
  CX_ARGUMENTS(Client_AddressableDevices, list, .client = client->handle);
  CX_TRY(CX_PJRT(plugin, Client_AddressableDevices, list));
  if (!list.num_addressable_devices) return cx_fail(CYXLA_PLUGIN_ERROR, "It found no device.");
  client->devices = list.addressable_devices;
  client->info.device_count = list.num_addressable_devices;
  CX_NEW(client->device_ids, &client->arena, list.num_addressable_devices);
  for (size_t index = 0; index < list.num_addressable_devices; index++) {
    CX_ARGUMENTS(Device_GetDescription, about, .device = client->devices[index]);
    CX_TRY(CX_PJRT(plugin, Device_GetDescription, about));
    CX_ARGUMENTS(DeviceDescription_Id, id, .device_description = about.device_description);
    CX_TRY(CX_PJRT(plugin, DeviceDescription_Id, id));
    client->device_ids[index] = id.id;
    if (index) continue;
    CX_ARGUMENTS(DeviceDescription_Kind, kind, .device_description = about.device_description);
    CX_TRY(CX_PJRT(plugin, DeviceDescription_Kind, kind));
    CX_COPY(client->info.device_kind, &client->arena, kind.device_kind, kind.device_kind_size);
  }
  return CYXLA_OK;
}

static cyxla_status describe(cyxla_client *client, const cyxla_client_options *options) {
  const cx_plugin *plugin = client->plugin;
  cyxla_client_info *info = &client->info;
  CX_ARGUMENTS(Client_PlatformName, name, .client = client->handle);
  CX_TRY(CX_PJRT(plugin, Client_PlatformName, name));
  CX_ARGUMENTS(Client_PlatformVersion, version, .client = client->handle);
  CX_TRY(CX_PJRT(plugin, Client_PlatformVersion, version));
  CX_COPY(client->own_platform, &client->arena, name.platform_name, name.platform_name_size);
  const char *platform = options->platform ? options->platform : client->own_platform;
  CX_COPY(info->platform, &client->arena, platform, strlen(platform));
  CX_COPY(info->platform_version, &client->arena, version.platform_version,
          version.platform_version_size);
  info->struct_size = sizeof *info;
  info->path = plugin->path;
  info->api_version[0] = plugin->api->pjrt_api_version.major_version;
  info->api_version[1] = plugin->api->pjrt_api_version.minor_version;
  memcpy(info->stablehlo_version, plugin->stablehlo_version, sizeof info->stablehlo_version);
  client->shares_memory = !options->copy_buffers && !strcmp(client->own_platform, "cpu");
  return list_devices(client);
}

cyxla_status cyxla_client_open(const char *path, const cyxla_client_options *options,
                               cyxla_client **out) {
  CX_REQUIRE(out);
  *out = NULL;
  CX_REQUIRE(path);
  cyxla_client_options settings;
  CX_TRY(cx_read_struct("cyxla_client_options", options, &settings, sizeof settings));
  const cx_plugin *plugin;
  CX_TRY(cx_plugin_open(path, &plugin));
  cx_arena arena = {0};
  cyxla_client *client;
  CX_NEW(client, &arena, 1);
  client->arena = arena;
  client->plugin = plugin;
  atomic_init(&client->references, 1);
  cyxla_status status = create(client, &settings);
  if (status == CYXLA_OK) status = describe(client, &settings);
  if (status == CYXLA_OK) {
    *out = client;
    return status;
  }
  cyxla_client_release(client);
  return cx_fail(status, "The plugin %s (PJRT %d.%d, cyxla %s) gave no client. %s", path,
                 plugin->api->pjrt_api_version.major_version,
                 plugin->api->pjrt_api_version.minor_version, CYXLA_VERSION, cyxla_last_error());
}

void cyxla_client_release(cyxla_client *client) {
  if (!client || atomic_fetch_sub(&client->references, 1) != 1) return;
  if (!cx_plugin_is_inherited(client->plugin)) CX_DESTROY(client->plugin, Client, client->handle);
  cx_arena_free(client->arena);
}

const cyxla_client_info *cyxla_client_describe(const cyxla_client *client) {
  return client ? &client->info : NULL;
}
