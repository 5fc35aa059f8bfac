from typing import Any

from dtensor_fixes.patching.effects import note_effect


def drop_unused_prefetch(self: Any) -> None:
    # It ran over the post-forward mesh, so its layout is not that of the next all-gather.
    unused = self._all_gather_result
    if unused is not None and self.is_sharded_post_forward:
        note_effect("stale-prefetch", "reshard", "an unused all-gather over the smaller mesh is dropped")
        if unused.all_gather_event is not None:
            self.device_handle.current_stream().wait_event(unused.all_gather_event)
            # The buffer goes back to the stream that allocated it.
            self.comm_ctx.all_gather_copy_in_stream.wait_event(unused.all_gather_event)
        if unused.all_gather_work is not None:
            unused.all_gather_work.wait()
        self._all_gather_result = None
