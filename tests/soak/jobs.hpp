// The soak's features that hold whole models.
#pragma once

#include "soak/chance.hpp"

namespace hostlink::test {

void stashed(source_of_chance& random);
/// Groups from a stash, host memory and a file, in an order that the streamer cannot foresee.
void streamed(source_of_chance& random);
/// Rows from two streams, between overwrites of their table.
void routed(source_of_chance& random);
/// Arrays that are fetched, changed and spilled again, as an optimizer's state is.
void spilled(source_of_chance& random);
/// Over an older checkpoint, which must be whole if the save fails.
void saved_in_background(source_of_chance& random);

}  // namespace hostlink::test
