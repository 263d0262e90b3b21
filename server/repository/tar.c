#include "server/repository/tar.h"
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

enum { BLOCK = 512, MAX_TAR_DEPTH = 8 };

/* GNU tar's header, which takes long names and large sizes. */
struct tar_header {
    char name[100], mode[8], user[8], group[8], size[12], time[12], checksum[8], type, link[100], magic[8], rest[247];
};
_Static_assert(sizeof(struct tar_header) == BLOCK, "a header is one block");

static bool tar_pad(int tar, uint64_t bytes, struct error *err) {
    static const char zeros[BLOCK];
    return write_fully(tar, "the archive", zeros, ROUND_UP(bytes, BLOCK) - bytes, err);
}

static bool tar_begin_entry(int tar, const char *name, char type, uint64_t bytes, time_t modified, struct error *err) {
    struct tar_header header = {
        .mode = "0000644", .user = "0000000", .group = "0000000", .type = type, .magic = "ustar  "};
    memcpy(header.name, name, MIN(strlen(name), sizeof header.name));
    snprintf(header.time, sizeof header.time, "%011llo", (unsigned long long)modified & 077777777777);
    if (bytes >> 33 == 0) {
        snprintf(header.size, sizeof header.size, "%011llo", (unsigned long long)bytes);
    } else {
        header.size[0] = (char)0x80;
        for (int i = 0; i < 8; i++) header.size[11 - i] = (char)(bytes >> 8 * i);
    }
    memset(header.checksum, ' ', sizeof header.checksum);
    unsigned sum = 0;
    for (size_t i = 0; i < sizeof header; i++) sum += ((const unsigned char *)&header)[i];
    snprintf(header.checksum, sizeof header.checksum, "%06o", sum);
    return write_fully(tar, "the archive", &header, sizeof header, err);
}

static bool tar_add_long_name(int tar, const char *name, struct error *err) {
    size_t size = strlen(name) + 1;
    return size <= sizeof((struct tar_header *)NULL)->name ||
           (tar_begin_entry(tar, "././@LongLink", 'L', size, 0, err) &&
            write_fully(tar, "the archive", name, size, err) && tar_pad(tar, size, err));
}

static bool tar_add_file(int tar, const char *path, const char *name, struct error *err) {
    struct open_file file;
    if (!file_open_regular(path, &file, err)) return false;
    bool ok = tar_add_long_name(tar, name, err) &&
              tar_begin_entry(tar, name, '0', file.bytes, file.modified_ns / 1000000000, err);
    for (off_t done = 0; ok && (uint64_t)done < file.bytes;) {
        ssize_t sent = sendfile(tar, file.descriptor, &done, file.bytes - (uint64_t)done);
        if (sent <= 0) ok = error_from_errno(err, sent ? errno : EIO, "cannot copy %s", path);
    }
    close(file.descriptor);
    return ok && tar_pad(tar, file.bytes, err);
}

static bool tar_add_folder(int tar, const char *folder, const char *prefix, int depth, struct error *err) {
    struct listing listing;
    if (depth == 0) return error_set(err, ERR_INVALID, "%s lies too many folders deep", folder);
    if (!listing_read(folder, &listing)) return error_from_errno(err, errno, "cannot read %s", folder);
    bool ok = true;
    for (int i = 0; ok && i < listing.count; i++) {
        struct path path = path_join(folder, listing_name(&listing, i));
        struct path name = path_format("%s%s%s", prefix, *prefix ? "/" : "", listing_name(&listing, i));
        if (is_folder(path.text))
            ok = tar_add_folder(tar, path.text, name.text, depth - 1, err);
        else if (is_file(path.text) || lstat(path.text, &(struct stat){0}) != 0) /* One that has gone is an error. */
            ok = tar_add_file(tar, path.text, name.text, err);
    }
    listing_free(&listing);
    return ok;
}

bool tar_write(const char *folder, const char *into, const char *name, struct error *err) {
    static const char end[2 * BLOCK];
    int tar;
    if (!file_create_under(into, name, &tar, err)) return false;
    bool ok =
        tar_add_folder(tar, folder, "", MAX_TAR_DEPTH, err) && write_fully(tar, "the archive", end, sizeof end, err);
    close(tar);
    return ok;
}
