# cython: language_level=3, auto_pickle=False
"""The engine built on libnghttp2.

The library may not be called from its own callbacks, so events are gathered, and told afterwards.
Whatever is submitted is turned into bytes at once, so the library never holds a frame back.
"""

cimport cython
from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from cpython.bytes cimport PyBytes_AsStringAndSize, PyBytes_FromStringAndSize
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.stdint cimport int32_t, uint8_t, uint32_t
from libc.string cimport memcpy
from nghttp2 cimport *

from snakeline.wire.http2.engine import (
    CONNECTION_WINDOW,
    LARGEST_FRAME,
    STREAM_WINDOW,
    Code,
    Http2Error,
)

NAME = "nghttp2 " + nghttp2_version(0).version_str.decode()

cdef enum Kind:
    HEADERS, BODY, RESET, WINDOW, SETTINGS, GOAWAY, CHATTER

cdef enum:
    FIELD_OVERHEAD = 32  # As HPACK counts a head's size.
    MOST_PADDING = 256

cdef Py_ssize_t largest_frame = LARGEST_FRAME


@cython.final
@cython.freelist(64)
cdef class Event:
    cdef Kind kind
    cdef int32_t stream
    cdef object content
    cdef bint end


@cython.final
cdef class Nghttp2Engine:
    cdef nghttp2_session *session
    cdef list happened, output, head
    cdef size_t head_size, most_head_size
    cdef Event body  # The latest piece of the DATA frame that is being read.
    cdef bint was_useful, is_resetting
    cdef const char *unsent
    cdef size_t unsent_size
    cdef str failure

    def __init__(self, bint client, limits):
        self.happened, self.output = [], []
        self.most_head_size, self.was_useful = limits.head_size, True
        if client:
            check(nghttp2_session_client_new2(&self.session, callbacks, <void *>self, options))
        else:
            check(nghttp2_session_server_new2(&self.session, callbacks, <void *>self, options))
        cdef nghttp2_settings_entry[5] settings = [
            nghttp2_settings_entry(NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, limits.streams),
            nghttp2_settings_entry(
                NGHTTP2_SETTINGS_MAX_HEADER_LIST_SIZE, min(limits.head_size, 2**32 - 1)
            ),
            nghttp2_settings_entry(NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, STREAM_WINDOW),
            nghttp2_settings_entry(NGHTTP2_SETTINGS_MAX_FRAME_SIZE, LARGEST_FRAME),
            nghttp2_settings_entry(NGHTTP2_SETTINGS_ENABLE_PUSH, 0),
        ]
        check(nghttp2_submit_settings(self.session, 0, settings, 5))
        check(nghttp2_session_set_local_window_size(self.session, 0, 0, CONNECTION_WINDOW))
        self.serialise()

    def __dealloc__(self):
        nghttp2_session_del(self.session)

    @property
    def peer_stream_limit(self):
        return nghttp2_session_get_remote_settings(
            self.session, NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS
        )

    def feed(self, bytes data not None, events):
        cdef ssize_t result
        if self.failure is None:
            result = nghttp2_session_mem_recv(self.session, data, len(data))
            self.body = None
            if result >= 0:
                self.serialise()
            elif self.head_size > self.most_head_size:
                self.give_up(Code.ENHANCE_YOUR_CALM, "a frame or head is too large")
            else:
                self.give_up(Code.PROTOCOL_ERROR, broke(nghttp2_strerror(result)))
        try:
            if self.failure is not None:
                raise Http2Error(self.failure)
            for event in self.happened:  # Which may grow meanwhile.
                self.tell(event, events)
        finally:
            self.happened = []

    def take_output(self):
        if not self.output:
            return b""
        pieces, self.output = self.output, []
        return b"".join(pieces)

    def open_stream(self, list headers not None):
        cdef int32_t stream = self.submit_headers(-1, headers, False)
        if not self.is_open(stream):  # A GOAWAY has been read, and is yet to be told.
            self.note(RESET, stream, Code.REFUSED_STREAM)
        return stream

    def send_headers(self, int32_t stream, list headers not None, bint end):
        if self.may_send(stream):
            self.submit_headers(stream, headers, end)

    def send_data(self, int32_t stream, data):
        if not self.may_send(stream):
            return len(data)
        cdef Py_buffer view
        cdef Py_ssize_t size = min(len(data), self.window(stream), largest_frame)
        if size <= 0:
            return 0
        PyObject_GetBuffer(data, &view, PyBUF_SIMPLE)
        try:
            self.unsent, self.unsent_size = <const char *>view.buf, size
            self.submit_data(stream, NGHTTP2_FLAG_NONE)
        finally:
            self.unsent, self.unsent_size = NULL, 0
            PyBuffer_Release(&view)
        return size

    def end_stream(self, int32_t stream):
        if not self.may_send(stream):
            return
        if self.window(stream) > 0:
            self.submit_data(stream, NGHTTP2_FLAG_END_STREAM)
        else:  # An empty frame needs no window, but the library would wait for some.
            self.output.append(frame(NGHTTP2_DATA, NGHTTP2_FLAG_END_STREAM, stream, b""))

    def grant(self, int32_t stream, int32_t size):
        if self.is_open(stream):
            check(nghttp2_submit_window_update(self.session, 0, stream, size))
            self.serialise()

    def reset(self, int32_t stream, uint32_t code):
        if self.is_open(stream):
            check(nghttp2_submit_rst_stream(self.session, 0, stream, code))
            self.is_resetting = True
            self.serialise()
            self.is_resetting = False

    def go_away(self, last_stream, code):
        """Past the library, which would stop reading, and so leave later streams unanswered."""
        payload = last_stream.to_bytes(4, "big") + code.to_bytes(4, "big")
        self.output.append(frame(NGHTTP2_GOAWAY, 0, 0, payload))

    cdef give_up(self, code, str failure):
        self.go_away(nghttp2_session_get_last_proc_stream_id(self.session), code)
        self.failure = failure

    cdef tell(self, Event event, events):
        if event.kind == HEADERS:
            events.on_headers(event.stream, event.content, event.end)
        elif event.kind == BODY:
            events.on_body(event.stream, event.content, event.end)
        elif event.kind == WINDOW:
            events.on_window()
        elif event.kind == CHATTER:
            events.on_chatter()
        elif event.kind == RESET:
            events.on_reset(event.stream, event.content)
        elif event.kind == SETTINGS:
            events.on_settings()
            events.on_window()
        else:
            events.on_goaway(event.stream)

    cdef Event note(self, Kind kind, int32_t stream, content):
        cdef Event event = Event.__new__(Event)
        event.kind, event.stream, event.content = kind, stream, content
        self.happened.append(event)
        return event

    cdef bint is_open(self, int32_t id_) noexcept:
        cdef nghttp2_stream *stream = nghttp2_session_find_stream(self.session, id_)
        if stream == NULL or id_ == 0 or self.failure is not None:
            return False
        cdef int state = nghttp2_stream_get_state(stream)
        return state != NGHTTP2_STREAM_STATE_IDLE and state != NGHTTP2_STREAM_STATE_CLOSED

    cdef bint may_send(self, int32_t stream) noexcept:
        return self.is_open(stream) and not nghttp2_session_get_stream_local_close(
            self.session, stream
        )

    cdef Py_ssize_t window(self, int32_t stream) noexcept:
        return min(
            nghttp2_session_get_remote_window_size(self.session),
            nghttp2_session_get_stream_remote_window_size(self.session, stream),
        )

    cdef int32_t submit_headers(self, int32_t stream, list headers, bint end) except -1:
        cdef size_t count = len(headers), at
        cdef Py_ssize_t size
        cdef nghttp2_nv *fields = <nghttp2_nv *>PyMem_Malloc(count * sizeof(nghttp2_nv))
        cdef uint8_t flags = NGHTTP2_FLAG_END_STREAM if end else NGHTTP2_FLAG_NONE
        if fields == NULL:
            raise MemoryError
        try:
            for at in range(count):
                name, value = <tuple?>headers[at]
                PyBytes_AsStringAndSize(name, <char **>&fields[at].name, &size)
                fields[at].namelen = size
                PyBytes_AsStringAndSize(value, <char **>&fields[at].value, &size)
                fields[at].valuelen = size
                # These differ each time, and would only push useful fields out of the peer's table.
                is_unique = <bytes>name == b"x-request-id" or <bytes>name == b"server-timing"
                fields[at].flags = NGHTTP2_NV_FLAG_NO_INDEX if is_unique else 0
            stream = check(
                nghttp2_submit_headers(self.session, flags, stream, NULL, fields, count, NULL)
            )
        finally:
            PyMem_Free(fields)
        self.serialise()
        return stream

    cdef submit_data(self, int32_t stream, uint8_t flags):
        cdef nghttp2_data_provider provider
        provider.source.ptr, provider.read_callback = NULL, read_unsent
        check(nghttp2_submit_data(self.session, flags, stream, &provider))
        self.serialise()

    cdef serialise(self):
        cdef const uint8_t *data
        cdef ssize_t size = check(nghttp2_session_mem_send(self.session, &data))
        while size:
            self.output.append(text_of(data, size))
            size = check(nghttp2_session_mem_send(self.session, &data))

    # From the callbacks

    cdef begin_frame(self, const nghttp2_frame_hd *head):
        """Only now is it sure that the last frame has done nothing, as some are passed over."""
        if not self.was_useful:
            self.note(CHATTER, 0, None)
        self.was_useful = head.type == NGHTTP2_DATA and head.length > MOST_PADDING
        self.body = None

    cdef end_frame(self, const nghttp2_frame *frame):
        cdef int32_t stream = frame.hd.stream_id
        cdef bint end = frame.hd.flags & NGHTTP2_FLAG_END_STREAM
        if frame.hd.type == NGHTTP2_HEADERS:
            self.note(HEADERS, stream, self.head).end = end
            self.head, self.was_useful = None, True
        elif frame.hd.type == NGHTTP2_DATA:
            if end:
                self.was_useful = True
                (self.body if self.body is not None else self.note(BODY, stream, b"")).end = True
            elif frame.data.padlen:
                nghttp2_submit_window_update(self.session, 0, stream, frame.data.padlen)
        elif frame.hd.type == NGHTTP2_WINDOW_UPDATE:
            self.note(WINDOW, stream, None)
            self.was_useful = True
        elif frame.hd.type == NGHTTP2_RST_STREAM and self.is_open(stream):
            self.note(RESET, stream, frame.rst_stream.error_code)
            self.was_useful = True
        elif frame.hd.type == NGHTTP2_SETTINGS and not frame.hd.flags & NGHTTP2_FLAG_ACK:
            self.note(SETTINGS, 0, None)
        elif frame.hd.type == NGHTTP2_GOAWAY:
            self.note(GOAWAY, frame.goaway.last_stream_id, None)

    cdef note_sent(self, const nghttp2_frame *frame):
        """The library answers a breach of the protocol by itself."""
        if frame.hd.type == NGHTTP2_GOAWAY:
            self.failure = broke(nghttp2_http2_strerror(frame.goaway.error_code))
        elif frame.hd.type == NGHTTP2_RST_STREAM and not self.is_resetting:
            self.note(RESET, frame.hd.stream_id, frame.rst_stream.error_code)


cdef ssize_t check(ssize_t result) except -1:
    if result < 0:
        raise RuntimeError(f"libnghttp2: {nghttp2_strerror(result).decode()}")
    return result


cdef str broke(const char *cause):
    return f"it broke the rules of HTTP/2 ({cause.decode()})"


cdef bytes text_of(const uint8_t *data, size_t size):
    return PyBytes_FromStringAndSize(<const char *>data, size)


cdef bytes frame(kind, flags, stream, bytes payload):
    size = (<object>len(payload)).to_bytes(3, "big")
    return size + bytes((kind, flags)) + stream.to_bytes(4, "big") + payload


# The library's callbacks. Only a lack of memory can raise an exception in them.

cdef int on_begin_frame(nghttp2_session *_, const nghttp2_frame_hd *head, void *engine) noexcept:
    (<Nghttp2Engine>engine).begin_frame(head)
    return 0


cdef int on_frame_read(nghttp2_session *_, const nghttp2_frame *frame, void *engine) noexcept:
    (<Nghttp2Engine>engine).end_frame(frame)
    return 0


cdef int on_frame_sent(nghttp2_session *_, const nghttp2_frame *frame, void *engine) noexcept:
    (<Nghttp2Engine>engine).note_sent(frame)
    return 0


cdef int on_begin_head(nghttp2_session *_, const nghttp2_frame *frame, void *user) noexcept:
    cdef Nghttp2Engine engine = <Nghttp2Engine>user
    engine.head, engine.head_size = [], 0
    return 0


cdef int on_field(
    nghttp2_session *_, const nghttp2_frame *frame, const uint8_t *name, size_t name_size,
    const uint8_t *value, size_t value_size, uint8_t flags, void *user,
) noexcept:
    cdef Nghttp2Engine engine = <Nghttp2Engine>user
    engine.head_size += name_size + value_size + FIELD_OVERHEAD
    if engine.head_size > engine.most_head_size:
        return NGHTTP2_ERR_CALLBACK_FAILURE
    engine.head.append((text_of(name, name_size), text_of(value, value_size)))
    return 0


cdef int on_data(
    nghttp2_session *session, uint8_t flags, int32_t stream, const uint8_t *data, size_t size,
    void *user,
) noexcept:
    cdef Nghttp2Engine engine = <Nghttp2Engine>user
    engine.body, engine.was_useful = engine.note(BODY, stream, text_of(data, size)), True
    return nghttp2_session_consume_connection(session, size)


cdef ssize_t read_unsent(
    nghttp2_session *_, int32_t stream, uint8_t *buffer, size_t room, uint32_t *flags,
    nghttp2_data_source *source, void *user,
) noexcept:
    cdef Nghttp2Engine engine = <Nghttp2Engine>user
    cdef size_t size = min(room, engine.unsent_size)
    if size:
        memcpy(buffer, engine.unsent, size)
        engine.unsent += size
        engine.unsent_size -= size
    if not engine.unsent_size:
        flags[0] |= NGHTTP2_DATA_FLAG_EOF
    return size


cdef ssize_t frame_size(
    nghttp2_session *_, uint8_t kind, int32_t stream, int32_t window, int32_t stream_window,
    uint32_t peers_largest, void *user,
) noexcept:
    """The library cuts it down to what the peer allows."""
    return max((<Nghttp2Engine>user).unsent_size, <size_t>1)


cdef nghttp2_session_callbacks *callbacks
check(nghttp2_session_callbacks_new(&callbacks))
nghttp2_session_callbacks_set_on_begin_frame_callback(callbacks, on_begin_frame)
nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame_read)
nghttp2_session_callbacks_set_on_frame_send_callback(callbacks, on_frame_sent)
nghttp2_session_callbacks_set_on_begin_headers_callback(callbacks, on_begin_head)
nghttp2_session_callbacks_set_on_header_callback(callbacks, on_field)
nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data)
nghttp2_session_callbacks_set_data_source_read_length_callback(callbacks, frame_size)

cdef nghttp2_option *options
check(nghttp2_option_new(&options))
nghttp2_option_set_no_auto_window_update(options, 1)
nghttp2_option_set_no_closed_streams(options, 1)
nghttp2_option_set_max_send_header_block_length(options, 2**30)
nghttp2_option_set_no_http_messaging(options, 1)  # `heads` checks them, alike for both engines.
lift_flood_limits(options)  # Likewise `CallerConnection`, which spares a busy caller.
