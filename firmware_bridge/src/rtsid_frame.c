#include "rtsid_frame.h"

#include <string.h>

enum { HEAD = 2 }; /* before the message: a zero, and the first COBS code */
enum { FIXARRAY = 0x90, FIXSTR = 0xa0, FLOAT32 = 0xca, UINT8 = 0xcc, UINT16 = 0xcd };

/* CRC-16/CCITT-FALSE. Over a message followed by its own checksum, it is zero. */
static uint16_t checksum(const uint8_t *bytes, uint8_t length) {
    uint16_t crc = 0xffff;
    while (length--) {
        uint8_t top = (uint8_t)(crc >> 8 ^ *bytes++); /* a byte at a time, since the polynomial has few terms */
        top ^= top >> 4;
        crc = (uint16_t)(crc << 8 ^ (uint16_t)top << 12 ^ (uint16_t)top << 5 ^ top);
    }
    return crc;
}

static void put(rtsid_writer *writer, uint8_t byte) { writer->bytes[writer->length++] = byte; }

static void put_big_endian(rtsid_writer *writer, uint32_t value, uint8_t size) {
    writer->length = (uint8_t)(writer->length + size);
    for (uint8_t *byte = writer->bytes + writer->length; size--; value >>= 8) *--byte = (uint8_t)value;
}

void rtsid_write_start(rtsid_writer *writer, uint8_t fields, uint8_t kind) {
    writer->length = HEAD;
    rtsid_write_array(writer, fields);
    put(writer, kind);
}

void rtsid_write_array(rtsid_writer *writer, uint8_t length) { put(writer, FIXARRAY | length); }

void rtsid_write_uint(rtsid_writer *writer, uint32_t value) {
    uint8_t size = value > 0xffff ? 4 : value > 0xff ? 2 : 1;
    if (value > 0x7f) put(writer, (uint8_t)(UINT8 + size / 2));
    put_big_endian(writer, value, size);
}

void rtsid_write_float(rtsid_writer *writer, float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    put(writer, FLOAT32);
    put_big_endian(writer, bits, 4);
}

void rtsid_write_text(rtsid_writer *writer, const char *text, uint8_t longest) {
    uint8_t length = 0;
    while (length < longest && text[length]) length++;
    while (length && (text[length] & 0xc0) == 0x80) length--; /* never cut inside a UTF-8 character */
    put(writer, FIXSTR | length);
    while (length--) put(writer, (uint8_t)*text++);
}

void rtsid_write_finish(rtsid_writer *writer) {
    put_big_endian(writer, checksum(writer->bytes + HEAD, (uint8_t)(writer->length - HEAD)), 2);
    writer->bytes[0] = writer->bytes[1] = 0;
    uint8_t run = 0; /* each zero gives way to the distance to the next, which stays below COBS's limit of 255 */
    for (uint8_t *byte = writer->bytes + writer->length - 1; byte != writer->bytes; byte--) {
        run++;
        if (*byte) continue;
        *byte = run;
        run = 0;
    }
    put(writer, 0);
}

bool rtsid_read_start(rtsid_reader *reader, uint8_t *frame, uint8_t length) {
    if (length < 4) return false;
    for (uint8_t at = 0; at < length;) { /* each COBS code gives way to the zero that it stands for */
        uint8_t run = frame[at];
        if (run > length - at) return false;
        frame[at] = 0;
        at = (uint8_t)(at + run);
    }
    reader->next = frame + 1;
    reader->left = (uint8_t)(length - 3);
    reader->failed = false;
    return checksum(frame + 1, (uint8_t)(length - 1)) == 0;
}

static uint8_t take(rtsid_reader *reader) {
    if (!reader->left) {
        reader->failed = true;
        return 0;
    }
    reader->left--;
    return *reader->next++;
}

uint8_t rtsid_read_array(rtsid_reader *reader) {
    uint8_t type = take(reader);
    if ((type & 0xf0) != FIXARRAY) reader->failed = true;
    return type & 0x0f;
}

uint16_t rtsid_read_uint(rtsid_reader *reader) {
    uint8_t type = take(reader);
    if (type <= 0x7f) return type;
    if (type != UINT8 && type != UINT16) reader->failed = true;
    uint16_t value = take(reader);
    if (type == UINT16) value = (uint16_t)(value << 8 | take(reader));
    return value;
}

float rtsid_read_float(rtsid_reader *reader) {
    uint32_t bits = 0;
    float value;
    if (take(reader) != FLOAT32) reader->failed = true;
    for (uint8_t i = 0; i < 4; i++) bits = bits << 8 | take(reader);
    if ((bits & 0x7f800000UL) == 0x7f800000UL) reader->failed = true; /* by its bits, which -ffast-math respects */
    memcpy(&value, &bits, sizeof value);
    return value;
}

bool rtsid_read_done(const rtsid_reader *reader) { return !reader->failed && !reader->left; }
