/* An ATmega328P in simavr, wired to a motor, as a library for tests/helpers/uno.py.
 *
 * Pin 9's duty drives the motor, and pin 8 reverses it. A0 reads its speed; pins 2 and 3 carry its encoder.
 */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include <simavr/avr_adc.h>
#include <simavr/avr_ioport.h>
#include <simavr/avr_uart.h>
#include <simavr/sim_avr.h>
#include <simavr/sim_elf.h>

#define STEP_S 1e-4
#define TIME_CONSTANT_S 0.2
#define FULL_SPEED 2000 /* cycles of the encoder a second; a step must pass less than a quarter of one */

typedef struct {
    double time_s, duty, speed, position, switched_off_s; /* tests/helpers/uno.py reads these */
    avr_t *chip;
    int blocked, sent, queued, delivered;
    uint8_t outgoing[1 << 16], incoming[1 << 16];
} uno;

static avr_irq_t *line(uno *board, uint32_t device, int index) { return avr_io_getirq(board->chip, device, index); }

static void note_byte(avr_irq_t *irq, uint32_t byte, void *context) {
    uno *board = context;
    (void)irq;
    if (board->sent < (int)sizeof board->outgoing) board->outgoing[board->sent++] = (uint8_t)byte;
}

static void note_flow(avr_irq_t *irq, uint32_t level, void *context) {
    if (level) ((uno *)context)->blocked = irq->irq == UART_IRQ_OUT_XOFF;
}

static void say_nothing(avr_t *chip, const int level, const char *format, va_list arguments) {
    (void)chip, (void)level, (void)format, (void)arguments;
}

/* simavr does not pulse the pin in the phase-correct mode that analogWrite uses, so the timer's registers tell. */
static double signed_duty(const uint8_t *memory) {
    const uint8_t directions = memory[0x24], levels = memory[0x25], timer_mode = memory[0x80], compare = memory[0x88];
    double duty = !(directions & 2) ? 0 : timer_mode & 0x80 ? compare / 255.0 : levels >> 1 & 1;
    return levels & 1 ? -duty : duty;
}

static void move_motor(uno *board) {
    double duty = signed_duty(board->chip->data);
    if (board->duty != 0 && duty == 0) board->switched_off_s = board->time_s;
    board->duty = duty;
    board->speed = duty + (board->speed - duty) * exp(-STEP_S / TIME_CONSTANT_S);
    board->position += FULL_SPEED * board->speed * STEP_S;
    double turn = board->position - floor(board->position);
    avr_raise_irq(line(board, AVR_IOCTL_IOPORT_GETIRQ('D'), 3), turn >= 0.25 && turn < 0.75);
    avr_raise_irq(line(board, AVR_IOCTL_IOPORT_GETIRQ('D'), 2), turn < 0.5);
    avr_raise_irq(line(board, AVR_IOCTL_ADC_GETIRQ, ADC_IRQ_ADC0), (uint32_t)(5000 * fabs(board->speed) + 0.5));
}

uno *uno_start(const char *path, uint32_t hertz) {
    elf_firmware_t program = {0};
    avr_global_logger_set(say_nothing);
    if (elf_read_firmware(path, &program)) return NULL;
    program.frequency = hertz;
    program.vcc = program.avcc = program.aref = 5000;

    uno *board = calloc(1, sizeof *board);
    board->chip = avr_make_mcu_by_name("atmega328p");
    avr_init(board->chip);
    avr_load_firmware(board->chip, &program);
    uint32_t flags = 0; /* or simavr prints each line, and naps whenever the program polls */
    avr_ioctl(board->chip, AVR_IOCTL_UART_SET_FLAGS('0'), &flags);
    avr_irq_register_notify(line(board, AVR_IOCTL_UART_GETIRQ('0'), UART_IRQ_OUTPUT), note_byte, board);
    avr_irq_register_notify(line(board, AVR_IOCTL_UART_GETIRQ('0'), UART_IRQ_OUT_XON), note_flow, board);
    avr_irq_register_notify(line(board, AVR_IOCTL_UART_GETIRQ('0'), UART_IRQ_OUT_XOFF), note_flow, board);
    return board;
}

/* Returns 0 if the program has crashed. */
int uno_run(uno *board, double until_s) {
    while (board->time_s + STEP_S <= until_s) {
        while (!board->blocked && board->delivered < board->queued)
            avr_raise_irq(line(board, AVR_IOCTL_UART_GETIRQ('0'), UART_IRQ_INPUT), board->incoming[board->delivered++]);
        board->time_s += STEP_S;
        for (avr_cycle_count_t end = board->time_s * board->chip->frequency; board->chip->cycle < end;)
            if (avr_run(board->chip) >= cpu_Done) return 0;
        move_motor(board);
    }
    return 1;
}

void uno_receive(uno *board, const uint8_t *bytes, int size) {
    if (board->delivered == board->queued) board->delivered = board->queued = 0;
    if (board->queued + size > (int)sizeof board->incoming) return;
    memcpy(board->incoming + board->queued, bytes, size);
    board->queued += size;
}

int uno_take(uno *board, uint8_t *bytes) {
    int size = board->sent;
    memcpy(bytes, board->outgoing, size);
    board->sent = 0;
    return size;
}

void uno_reset(uno *board) { avr_reset(board->chip); }
