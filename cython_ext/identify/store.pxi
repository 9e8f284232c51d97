# The samples that `model()` fits. When the pages are full, the dullest goes, and among lively ones the oldest.
# So no length of rest or of steady regulation pushes out the samples in which the rig was driven.

cdef enum:
    PAGE_ROWS = 256
    PAGES = 256

cdef double LIVELY = 0.15  # of a signal's range: a page in which one moves this far is as good as any
cdef double SMOOTHING = 0.125  # the share of a new value in a smoothed signal, so that noise is not movement
cdef int NEWEST_PAGES = 8  # they are kept, whatever they hold


@cython.final
cdef class Store(Memory):
    """Pages of samples with `width` signals. `victim` is the page that will be written over next."""
    cdef int width, page, filled, victim
    cdef long long opened  # pages so far
    cdef double victim_worth
    cdef bint[2 * MOST_SIGNALS] seen  # whether each signal has ever had a value
    cdef double* rows  # the signals, then the sample's number, then 1 if a run starts here
    cdef double* serials  # of each page, from 1
    cdef double* swings  # of each page: how far each smoothed signal moved in it
    cdef double* smooth
    cdef double* low  # of the smoothed signals: ever, then in this page
    cdef double* high

    def __init__(self, int width):
        self.width, self.opened = width, 1
        self.rows = self.reserve(PAGES * PAGE_ROWS * (width + 2))
        self.serials, self.swings = self.reserve(PAGES), self.reserve(PAGES * width)
        self.smooth, self.low, self.high = self.reserve(width), self.reserve(2 * width), self.reserve(2 * width)
        self.serials[0] = 1

    def __getstate__(self):
        return copy_blocks(self), (
            self.page, self.filled, self.victim, self.opened, self.victim_worth, self.seen,
        )

    def __setstate__(self, state):
        restore_blocks(self, state[0])
        (
            self.page, self.filled, self.victim, self.opened, self.victim_worth, self.seen[:],
        ) = state[1]

    cdef inline double span(self, int signal) noexcept nogil:
        return self.high[signal] - self.low[signal]

    cdef void append(self, const double* signals, long long number, bint starts) noexcept nogil:
        """Store one sample. O(width): each also appraises one page, so the victim is known when this one is full."""
        cdef int i, width = self.width
        if self.filled == PAGE_ROWS:
            self.opened += 1
            self.page, self.filled = self.victim, 0
            self.serials[self.page] = self.opened
        cdef double* row = self.rows + (self.page * PAGE_ROWS + self.filled) * (width + 2)
        memcpy(row, signals, width * sizeof(double))
        row[width], row[width + 1] = number, starts
        for i in range(width):
            if not isnan(signals[i]):
                self.smooth[i] += (SMOOTHING if self.seen[i] else 1) * (signals[i] - self.smooth[i])
            self.stretch(i, self.smooth[i], not self.seen[i])
            self.stretch(width + i, self.smooth[i], self.filled == 0 or not self.seen[i])
            self.seen[i] |= not isnan(signals[i])
            self.swings[self.page * width + i] = self.span(width + i)
        self.appraise(self.filled)
        self.filled += 1

    cdef inline void stretch(self, int at, double value, bint anew) noexcept nogil:
        self.low[at] = value if anew else min(self.low[at], value)
        self.high[at] = value if anew else max(self.high[at], value)

    cdef void appraise(self, int page) noexcept nogil:
        """Make this page the victim, if it is the dullest so far in this round."""
        cdef double worth = 0
        cdef int i
        for i in range(self.width):
            if self.span(i) > 0:
                worth = max(worth, min(self.swings[page * self.width + i] / self.span(i), LIVELY))
        if self.serials[page] == 0:
            worth = -1
        elif self.serials[page] > self.opened - NEWEST_PAGES:
            worth = 1
        if page == 0 or worth < self.victim_worth or (
            worth == self.victim_worth and self.serials[page] < self.serials[self.victim]
        ):
            self.victim, self.victim_worth = page, worth

    cdef void outdate(self) noexcept nogil:
        """The rig has changed, so what is stored goes first."""
        memset(self.swings, 0, PAGES * self.width * sizeof(double))

    def table(self):
        """A copy of the rows, oldest first."""
        order = np.argsort(np.asarray(<double[:PAGES]>self.serials))[max(PAGES - self.opened, 0):]
        pages = np.asarray(<double[:PAGES, :PAGE_ROWS, :self.width + 2]>self.rows)[order]
        return pages.reshape(-1, self.width + 2)[:(len(pages) - 1) * PAGE_ROWS + self.filled]
