/* Frames: 0x00, COBS(msgpack + CRC-16), 0x00, with the little of msgpack that the protocol uses. Private. */
#ifndef RTSID_FRAME_H
#define RTSID_FRAME_H

#include <stdbool.h>
#include <stdint.h>

typedef struct {
    uint8_t length;
    uint8_t bytes[74]; /* the longest greeting takes them all */
} rtsid_writer;

void rtsid_write_start(rtsid_writer *writer, uint8_t fields, uint8_t kind);
void rtsid_write_array(rtsid_writer *writer, uint8_t length);
void rtsid_write_uint(rtsid_writer *writer, uint32_t value);
void rtsid_write_float(rtsid_writer *writer, float value);
void rtsid_write_text(rtsid_writer *writer, const char *text, uint8_t longest);
void rtsid_write_finish(rtsid_writer *writer); /* `bytes` then holds the whole frame */

/* After a wrong type or the end of the frame, reads return rubbish and rtsid_read_done is false. */
typedef struct {
    const uint8_t *next;
    uint8_t left;
    bool failed;
} rtsid_reader;

/* Decodes the bytes between two zeros in place. False if they are damaged. */
bool rtsid_read_start(rtsid_reader *reader, uint8_t *frame, uint8_t length);
uint8_t rtsid_read_array(rtsid_reader *reader);
uint16_t rtsid_read_uint(rtsid_reader *reader);
float rtsid_read_float(rtsid_reader *reader); /* only a finite one */
bool rtsid_read_done(const rtsid_reader *reader);

#endif
