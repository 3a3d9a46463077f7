// Which of a config's held-out data a command scores.
#pragma once

namespace braid {

// `braid eval` reads its config twice: for the validation data, and then with test_ds in that data's place.
enum class HeldOut { Validation, ValidationBeforeTest, Test };

}  // namespace braid
